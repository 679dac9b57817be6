use guanaco_engine::StopStrings;
use proptest::prelude::*;

proptest! {
    #![proptest_config(crate::cases(1000))]

    #[test]
    fn any_division_of_the_text_stops_at_the_same_place(
        pieces in prop::collection::vec("[abé]{0,4}", 0..8),
        stops in prop::collection::vec("[abé]{1,4}", 0..3),
    ) {
        let text = pieces.concat();
        let mut prefixes = text.char_indices().map(|(start, c)| &text[..start + c.len_utf8()]);
        let cut = prefixes.find_map(|prefix| stops.iter().filter_map(|stop| prefix.strip_suffix(stop)).min());

        let (mut filter, mut out) = (StopStrings::new(stops.clone()).unwrap(), String::new());
        pieces.iter().for_each(|piece| filter.push(piece, &mut out));
        filter.flush(&mut out);
        prop_assert_eq!((out.as_str(), filter.matched().is_some()), (cut.unwrap_or(&text), cut.is_some()));
    }
}

#[test]
fn only_a_possible_match_is_held_back() {
    let (mut filter, mut out) = (StopStrings::new(vec!["END".into()]).unwrap(), String::new());
    filter.push("the EN", &mut out);
    assert_eq!(out, "the ");
    filter.push("TRY", &mut out);
    assert_eq!(out, "the ENTRY");
}
