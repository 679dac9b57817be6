//! Tells models from the GGUF files that are published beside them: projectors, importance
//! matrices, draft models and per-layer embedding tables.

use crate::choice::base_name;

/// Kinds of draft model that always come as a file of their own.
const DRAFT_MODELS: [&str; 5] = ["dflash", "dflash2", "dspark", "eagle3", "lilicorr"];
/// Words that a whole model may have in its name too, as one with its MTP head inside does.
const AMBIGUOUS: [&str; 4] = ["mtp", "draft", "drafts", "drafter"];
/// Only the draft models of the very largest models have more, and those are small beside their
/// model.
const LARGE_BYTES: u64 = 8 << 30;

#[derive(PartialEq)]
pub(crate) enum Kind {
    Model,
    Side,
    /// A draft model if it lies beside a model whose name starts with these words.
    Doubtful {
        family: Vec<String>,
    },
}

/// What a path alone says, in any letter case.
pub(crate) fn kind(path: &str) -> Kind {
    let (name, words) = (
        base_name(path).to_ascii_lowercase(),
        words_of(base_name(path)),
    );
    let is_doubtful = |word: &String| AMBIGUOUS.contains(&word.as_str());
    let is_side_folder = |folder| {
        words_of(folder)
            .first()
            .is_some_and(|word| is_doubtful(word) || word == "mmproj")
    };
    let is_side = name.contains("mmproj")
        || is_importance_matrix(&name)
        || words
            .first()
            .is_some_and(|word| word == "mtp" || word == "ple")
        || words
            .windows(2)
            .any(|pair| pair[0] == "mtp" && (is_doubtful(&pair[1]) || pair[1] == "head"))
        || words_of(path)
            .iter()
            .any(|word| DRAFT_MODELS.contains(&word.as_str()))
        || path.rsplit('/').skip(1).any(is_side_folder);
    if is_side {
        Kind::Side
    } else if words.iter().any(is_doubtful) {
        Kind::Doubtful {
            family: words
                .into_iter()
                .take_while(|word| !is_doubtful(word) && !is_type(word))
                .collect(),
        }
    } else {
        Kind::Model
    }
}

/// `size_of` gives a model's size with all its parts, or 0 if that is not known.
pub(crate) fn models_among<'a>(files: &[&'a str], size_of: impl Fn(&str) -> u64) -> Vec<&'a str> {
    let plain = files.iter().filter(|file| kind(file) == Kind::Model);
    let plain: Vec<_> = plain
        .map(|file| (words_of(base_name(file)), size_of(file)))
        .collect();
    let is_model = |file: &&str| match kind(file) {
        Kind::Model => true,
        Kind::Side => false,
        // A draft model is smaller than the model that it drafts for.
        Kind::Doubtful { family } => {
            let relatives = plain.iter().filter(|(words, _)| words.starts_with(&family));
            let smallest = relatives.map(|&(_, size)| size).min();
            let size = size_of(file);
            // A whole model may be the smaller too, in a type of fewer bits.
            let is_whole =
                |smallest: u64| size > smallest || (size > LARGE_BYTES && size > smallest / 4);
            smallest.is_none_or(|smallest| smallest > 0 && is_whole(smallest))
        }
    };
    files.iter().copied().filter(is_model).collect()
}

/// A model that was quantised with one may say so too, as in `m-Q4_K_M-imatrix.gguf`.
fn is_importance_matrix(name: &str) -> bool {
    name.starts_with("imatrix")
        || name.ends_with(".imatrix.gguf")
        || (name.contains("imatrix") && !name.split(['-', '.']).any(is_quant))
}

fn is_quant(word: &str) -> bool {
    matches!(
        word.as_bytes(),
        [b'q', b'0'..=b'9', ..] | [b'i' | b't', b'q', b'0'..=b'9', ..]
    )
}

/// Whether the word starts the name of a type of weights, such as `UD-Q4_K_XL`.
fn is_type(word: &str) -> bool {
    is_quant(word) || ["ud", "bf16", "f16", "fp16", "f32", "mxfp4", "nvfp4"].contains(&word)
}

fn words_of(text: &str) -> Vec<String> {
    let words = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty());
    words.map(str::to_ascii_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn side_files_are_known_in_any_folder_and_letter_case() {
        let files = "MTP/m-Q8_0.gguf a/mtp/b/m.gguf mtp-heads/m.gguf Q8_0/MTP-m.gguf mtp_m.gguf mtp.gguf m-mtp-draft.gguf \
                     dspark-m.gguf LiLiCorr-m.gguf m-DFlash-Q8_0.gguf DFlash2/m.gguf m.eagle3.gguf draft/m.gguf \
                     mmproj/F16.gguf m.MMPROJ-f16.gguf imatrix-Q8_0.gguf m-Q2_K.imatrix.gguf m-imatrix.gguf";
        for file in files.split(' ') {
            assert_eq!(models_among(&[file], |_| 1), [""; 0]);
        }
    }

    #[test]
    fn a_model_may_have_such_a_word_in_its_name() {
        let files = "m-27B-MTP-Q4_K_M.gguf m-IQ1_M-mtp.gguf m-MTP-GGUF/m.gguf smtp-helper.gguf m-DRAFT-0.5B.gguf \
                     imatrix/m-IQ3_M.gguf m-IQ3_M-imatrix.gguf Eagle-7B.gguf m-Flash.gguf";
        for file in files.split(' ') {
            assert_eq!(
                models_among(&["other.gguf", file, "mtp-m.gguf"], |_| 1),
                ["other.gguf", file]
            );
        }
    }

    #[test]
    fn a_large_model_with_its_head_inside_may_be_the_smaller_file() {
        let files = ["m-Q8_0.gguf", "m-MTP-Q4_K_M.gguf"];
        for (plain_gib, gib, count) in [(28u64, 16u64, 2), (54, 16, 2), (9, 6, 1), (130, 14, 1)] {
            let models = models_among(&files, |file| {
                (if file == files[0] { plain_gib } else { gib }) << 30
            });
            assert_eq!(models, files[..count]);
        }
    }

    #[test]
    fn a_per_layer_table_is_no_model() {
        let files = ["no-ple-m-Q8_0.gguf", "ple-m-Q8_0.gguf"];
        assert_eq!(models_among(&files, |_| 1), files[..1]);
    }

    #[test]
    fn beside_a_plain_model_of_its_family_a_small_file_is_one_only_if_larger() {
        let plain = "Q4_K_M/m-27B-UD-Q4_K_M.gguf";
        for doubtful in [
            "m-27B-mtp-Q8_0.gguf",
            "M-27b-MTP-BF16.gguf",
            "m-27B-Q8_0-MTP.gguf",
            "draft-Q8_0.gguf",
        ] {
            for (plain_size, size, count) in [(100, 5, 1), (0, 0, 1), (0, 5, 1), (100, 103, 2)] {
                let models = models_among(&[plain, doubtful], |file| {
                    if file == plain { plain_size } else { size }
                });
                assert_eq!(models, [plain, doubtful][..count]);
            }
        }
    }
}
