//! The whole memory pages around some bytes.

#[derive(Debug, PartialEq, Eq)]
pub struct Pages {
    /// From the start of the first page to the first byte.
    pub offset: usize,
    pub bytes: usize,
}

impl Pages {
    pub fn around(address: usize, length: usize, page: usize) -> Option<Self> {
        let offset = address % page;
        let bytes = offset.checked_add(length)?.checked_next_multiple_of(page)?;
        (length > 0).then_some(Self { offset, bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_hold_every_byte_and_each_holds_one() {
        for page in [4 << 10, 16 << 10] {
            let edges = [1, 32, page - 1, page, page + 1, 3 * page - 32, 3 * page];
            for (address, length) in edges.iter().flat_map(|&a| edges.map(|length| (a, length))) {
                let Pages { offset, bytes } = Pages::around(address, length, page).unwrap();
                assert_eq!(address - offset, address / page * page);
                assert_eq!(
                    address - offset + bytes,
                    ((address + length - 1) / page + 1) * page
                );
            }
            assert_eq!(Pages::around(32, 0, page), None);
            assert_eq!(Pages::around(32, usize::MAX - 32, page), None);
        }
    }
}
