mod checkpoints;
mod conformance;
mod fixture;
mod limits;
mod metadata;
mod oracle;

use guanaco_tokenizer::EncodeOptions;

const PLAIN: EncodeOptions = EncodeOptions {
    add_special: false,
    parse_special: false,
};
const SPECIAL: EncodeOptions = EncodeOptions {
    add_special: true,
    parse_special: true,
};
