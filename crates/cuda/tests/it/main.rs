//! These need the stand-in driver: `tools/with-device cuda|musa cargo test -p guanaco-cuda --test
//! it -- --ignored`.

mod stand_in;
