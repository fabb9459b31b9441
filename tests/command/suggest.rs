//! `memprofile suggest`.

use crate::{Desk, assert_has};

#[test]
fn it_prints_only_the_option_from_a_folder_or_a_name() {
    let desk = Desk::with("calm");
    let option = format!("{}\n", desk.json("")["suggested_option"].as_str().unwrap());
    for work in [".", "memprofile-8840", "variants", "' Variants' --default 1G"] {
        let ran = desk.sh(&format!("memprofile suggest {work}"));
        assert_eq!(ran.stdout, option, "{work}");
        assert_has(&ran.stderr, &["going by 1 run that finished"]);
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

#[test]
fn from_accounting_alone_it_sizes_a_run_by_its_input_and_leaves_out_the_reference() {
    let desk = Desk::new();
    let comments = [100, 200, 300, 400].map(|input| {
        let (peak, all) = (input * 3, input + 3000);
        // The first ended before any other had begun, and so took the reference for its input.
        let files = match input {
            100 => format!("input={all}M files=aaaaaa:3000M,{input:06x}:{input}M"),
            _ => format!("input={input}M files={input:06x}:{input}M shared=aaaaaa"),
        };
        format!("memprofile[peak={peak}M limit=2000M oom=0 suggest={}M {files}]", peak + 50)
    });
    let ids = ["1", "2", "3", "4"];
    let jobs: Vec<_> = ids
        .iter()
        .zip(&comments)
        .map(|(id, it)| {
            [
                ("JobID", *id),
                ("JobIDRaw", *id),
                ("User", "ada"),
                ("NNodes", "1"),
                ("JobName", "align"),
                ("Comment", it.as_str()),
            ]
        })
        .collect();
    desk.with_sacct(&Vec::from_iter(jobs.iter().map(|job| &job[..])));
    desk.out("truncate -s 50M a; truncate -s 800M b; truncate -s 51M c");
    let mib = |option: &str| {
        option.trim().rsplit('=').next().unwrap().trim_end_matches('M').parse::<u32>().unwrap()
    };

    let ran = desk.sh("memprofile suggest align --input b");
    assert!((2400..3000).contains(&mib(&ran.stdout)), "{ran:?}");
    assert_has(&ran.stderr, &["3.0 times their input", "none had more than 400 MiB"]);
    let classes = desk.out("memprofile suggest align --array a b c");
    assert_eq!(
        Vec::from_iter(classes.lines().filter_map(|line| line.split(' ').next())),
        ["--array=1,3", "--array=2"]
    );
    assert_eq!(desk.out("memprofile suggest align --input 800M"), ran.stdout);
    desk.out("mv c 'c d'");
    desk.write("samples.txt", "\u{feff}a\r\nb \r\nc d\r\n\r\n");
    assert_eq!(desk.out("memprofile suggest align --array samples.txt"), classes);
    desk.out(r"ln -s b $(printf 'b\351'); printf 'a\nb\351\nc d\n' >latin; iconv -t UTF-16 <(printf 'a\nb\nc d') >wide");
    for list in ["latin", "wide", "<(cat samples.txt)"] {
        assert_eq!(desk.out(&format!("memprofile suggest align --array {list}")), classes, "{list}");
    }
    let long = desk.sh("yes a | head -c 17M >long; memprofile suggest align --array long");
    assert_has(&long.stderr, &["the list long is longer than 16 MiB"]);
    let elsewhere = desk.sh("echo moved/a >old; memprofile suggest align --array old");
    assert_has(&elsewhere.stderr, &["taking old for the input of one element"]);
    for (list, cause) in [("a\n\nb", "line 2 of samples.txt"), ("sample\na\nb", "cannot measure sample")] {
        desk.write("samples.txt", list);
        assert_has(&desk.sh("memprofile suggest align --array samples.txt").stderr, &[cause]);
    }
    assert_has(
        &desk.sh("memprofile suggest align --input nosuch --default 1G").stderr,
        &["cannot measure nosuch"],
    );
    let next = desk.out("memprofile suggest align");
    assert_has(&desk.out("memprofile usage --by name"), &[next.trim()]);
}

#[test]
fn a_trial_on_a_tiny_input_is_not_multiplied_without_bound() {
    let desk = Desk::new();
    desk.with_sacct(&[&[
        ("JobName", "align"),
        ("Comment", "memprofile[peak=500M limit=2000M oom=0 suggest=600M input=1M]"),
    ]]);
    // Twenty times the input, with the margin after one run. In proportion it would be 500 GiB.
    assert_eq!(desk.out("memprofile suggest align --input 1G"), "--mem=31G\n");
}

#[test]
fn a_runs_input_is_what_its_commands_name_without_software_and_outputs() {
    let desk = Desk::new();
    desk.write("work.py", "import sys, time\nopen(sys.argv[2], 'w').write('x')\ntime.sleep(0.5)");
    desk.out(
        "truncate -s 30M reads.fq; truncate -s 9M old.bam; truncate -s 7M older.bam; truncate -s 2M piped",
    );
    desk.out(
        "memprofile run -- sh -c 'sleep 0.3; python3 work.py --in=reads.fq old.bam -o older.bam . <piped'",
    );
    let job = desk.json("");
    assert_eq!(job["input_bytes"], 32 << 20, "{}", job["inputs"]);
    assert_has(&desk.out("memprofile report"), &["32 MiB  (reads.fq and 1 more)"]);
}
