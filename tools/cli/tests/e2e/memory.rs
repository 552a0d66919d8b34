//! What the examples about memory print.

use crate::examples::rows;
use crate::harness::{boot, finish};

#[test]
fn a_million_goroutines_fit_in_a_gib_and_give_it_back() {
    // The example gives its memory one second to come back, so its clock must not be the host's.
    let run = finish(&mut boot(
        "million",
        &["--cores", "4", "--icount", "--memory", "1G"],
    ));
    run.exits(0).prints(&["1000000 found their locals intact"]);
    let kept_kib = rows(&run, "more in use than at the start")[0][0];
    assert!(kept_kib <= (1 << 20) / 50, "{run}");
}

#[test]
fn ten_times_the_goroutines_take_at_most_twice_as_long_each() {
    let [small, large] = [("102M", 100_000), ("1G", 1_000_000)].map(|(memory, count)| {
        let count = format!("goroutines={count}");
        let run = finish(&mut boot(
            "million",
            &["--cores", "1", "--icount", "--memory", memory, &count],
        ));
        run.exits(0);
        let phases = rows(&run, " ns each").into_iter();
        phases.map(|row| row[row.len() - 1]).collect::<Vec<_>>()
    });
    assert_eq!((small.len(), large.len()), (3, 3));
    let scales = small
        .iter()
        .zip(&large)
        .all(|(small, large)| *large <= 2 * small);
    assert!(scales, "{small:?} became {large:?}");
}

#[test]
fn parked_stacks_are_small_and_a_deep_one_doubles_and_shrinks() {
    for memory in ["1G", "128M"] {
        let run = finish(&mut boot(
            "stacks",
            &["--cores", "1", "--icount", "--memory", memory],
        ));
        run.exits(0)
            .prints(&["a new stack has 4 KiB", "it has shrunk to 4 KiB"]);
        assert!(rows(&run, "parked for 2 s")[0][2] <= 1024, "{run}");
        let sizes: Vec<_> = rows(&run, "frames deep").iter().map(|row| row[1]).collect();
        assert!(sizes[0] == 8 && sizes.len() >= 10, "{run}");
        assert!(sizes.is_sorted_by(|size, next| size * 2 == *next), "{run}");
    }
}

#[test]
fn the_tour_runs_in_16_mib() {
    finish(&mut boot("tour", &["--memory", "16M"]))
        .exits(0)
        .prints(&["main returns"]);
}
