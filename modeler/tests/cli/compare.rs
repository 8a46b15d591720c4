use super::*;

fn compare(before: &[Group<'_>], after: &[Group<'_>]) -> (i32, Value) {
    let folder = Folder::new();
    folder.write("a.csv", table(1, before));
    folder.write("b.csv", table(2, after));
    let (status, ..) = folder.try_run("compare a.csv b.csv --fail-on-regression -o c");
    (status, folder.json("c/compare.json"))
}

#[test]
fn at_most_one_of_twenty_reruns_shows_a_change() {
    let folder = Folder::new();
    let shows_change = |&seed: &u64| {
        folder.write("a.csv", table(seed, &[FAST, SLOW]));
        folder.write("b.csv", table(seed + 20, &[FAST, SLOW]));
        !folder.run("compare a.csv b.csv").starts_with("No change.")
    };
    assert!((0..20).filter(shows_change).count() <= 1);
}

#[test]
fn a_blob_that_slowed_is_matched_measured_and_blamed_on_its_host() {
    let (status, found) = compare(&[FAST, SLOW], &[FAST, ("s2", 0.3, 200_000.0, 60.0)]);
    assert_eq!(
        (status, &found["p99_attribution"]["hosts"][0][0]),
        (3, &"s2".into())
    );
    let blobs = found["blobs"].as_array().unwrap();
    let changes: Vec<&Value> = blobs
        .iter()
        .flat_map(|blob| blob["changes"].as_array().unwrap())
        .collect();
    assert_eq!((blobs.len(), changes.len()), (2, 1), "{found}");
    let interval = ["low", "high"].map(|end| changes[0]["change"][end].as_f64().unwrap());
    assert!(interval[0] < 4.0 && 4.0 < interval[1], "{interval:?}");
}

#[test]
fn new_and_vanished_blobs_are_told_from_moved_ones() {
    let (_, found) = compare(&[FAST, SLOW], &[FAST, ("s7", 0.03, 9e6, 3.0)]);
    let blobs = found["blobs"].as_array().unwrap();
    let sides: Vec<_> = blobs
        .iter()
        .map(|blob| (!blob["before"].is_null(), !blob["after"].is_null()))
        .collect();
    assert_eq!(sides, [(true, true), (false, true), (true, false)]);
}

#[test]
fn a_total_that_worsens_while_every_blob_improves_is_simpsons_paradox() {
    let (_, found) = compare(
        &[FAST, SLOW],
        &[("s1", 0.2, 1_400.0, 900.0), ("s2", 0.8, 28_000.0, 60.0)],
    );
    assert_eq!(found["simpsons_paradox"], true, "{found}");
    assert_eq!(
        compare(
            &[FAST, SLOW],
            &[("s1", 0.7, 4e3, 900.0), ("s2", 0.3, 8e4, 60.0)]
        )
        .1["simpsons_paradox"],
        false
    );
}

#[test]
fn one_input_can_be_cut_by_time() {
    let folder = Folder::new();
    folder.write(
        "t.csv",
        table(1, &[FAST]) + &table(2, &[("s1", 1.0, 1_000.0, 900.0)]),
    );
    let said = folder.run("compare t.csv --before ..2026-03-01T12:02Z --after 2026-03-01T12:02Z.. --fail-on-regression");
    assert!(said.starts_with("Changed, and no worse."), "{said}");
}
