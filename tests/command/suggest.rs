//! `memprofile suggest`.

use crate::{Desk, assert_has};

#[test]
fn it_prints_only_the_option_from_a_folder_or_a_name() {
    let desk = Desk::with("calm");
    let option = format!("{}\n", desk.json("")["suggested_option"].as_str().unwrap());
    for work in [".", "memprofile-8840", "variants", "' Variants' --default 1G"] {
        let ran = desk.sh(&format!("memprofile suggest {work}"));
        assert_eq!((&ran.stdout, &*ran.stderr), (&option, ""), "{work}");
    }
}

#[test]
fn without_a_history_it_gives_the_default_or_nothing() {
    let desk = Desk::with("calm");
    for work in ["align", "profiles/align", "wrap"] {
        assert_eq!(desk.out(&format!("memprofile suggest {work} --default '4 gb'")), "--mem=4G\n");
        let ran = desk.sh(&format!("memprofile suggest {work}"));
        assert_eq!((ran.status, &*ran.stdout), (2, ""));
        assert_has(&ran.stderr, &[work, "--default"]);
    }
    assert_has(&desk.sh("memprofile suggest variants --default 4,5G").stderr, &["\"4,5G\" is not a size"]);
}

#[test]
fn in_accounting_a_later_success_settles_kills_and_the_requests_form_is_kept() {
    let desk = Desk::new();
    let run = |start, state, memory, comment| {
        [
            ("JobName", "align"),
            ("Start", start),
            ("State", state),
            ("AllocTRES", memory),
            ("Comment", comment),
        ]
    };
    let kill = run(
        "2026-03-01T08:00:00",
        "OUT_OF_MEMORY",
        "mem=800M",
        "memprofile[peak=799M limit=800M oom=1 suggest=1600M]",
    );
    let fit = |comment| run("2026-03-02T08:00:00", "COMPLETED", "mem=1600M", comment);
    for (later, option) in [
        ("memprofile[peak=906M limit=1600M oom=0 suggest=1100M]", "--mem=1100M\n"),
        ("memprofile[peak=906M limit=1600M oom=0 suggest=1080M per_cpu=540M]", "--mem-per-cpu=540M\n"),
        ("memprofile[peak=906M limit=1600M oom=0 suggest=1500M cause=java_heap]", "--mem=1500M\n"),
        ("memprofile[peak=lots]", "--mem=1600M\n"),
    ] {
        desk.with_sacct(&[&fit(later), &kill]);
        assert_eq!(desk.out("memprofile suggest align"), option, "{later}");
    }
}

#[test]
fn a_run_that_did_not_finish_is_only_a_floor() {
    let desk = Desk::new();
    desk.sh("memprofile run -- python3 -c 'import time; time.sleep(0.3); import nosuch'");
    assert_eq!(desk.out("memprofile suggest . --default 4G"), "--mem=4G\n");
    assert_has(&desk.sh("memprofile suggest .").stderr, &["only a floor"]);

    desk.out("memprofile run --dir whole -- python3 -c 'import time; time.sleep(0.3); held = b\"x\" * 10**8; time.sleep(0.3)'");
    let compared = desk.out("memprofile compare whole memprofile-run-*");
    assert!(compared.contains("only a floor") && !compared.contains("fell"), "{compared}");
}
