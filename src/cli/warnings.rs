//! Shows what loading a model has to say.

use guanaco::internal::progress::Observer;

pub struct Warnings;

impl Observer for Warnings {
    fn notice(&mut self, text: &str) {
        super::note(format_args!("warning: {text}"));
    }
}
