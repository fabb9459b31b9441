//! What an array's report says of its inputs, and how to run the failed ones again.

use crate::{Desk, assert_has};

#[test]
fn the_table_shows_each_input_and_rerun_names_those_that_ran_out() {
    let desk = Desk::with("array 120");
    let rerun = "sbatch --array=17,114 --mem=8G";
    assert_has(
        &desk.out("memprofile report 8850"),
        &["--sample 17\n", "--sample 114\n", rerun, "check the script"],
    );
    assert_eq!(desk.json("8850")["rerun"], format!("{rerun} --mem-profile=on SCRIPT"));
    assert!(desk.json("8850_1 8850_2")["rerun"].is_null());

    desk.write("fit.sh", "");
    let line = "sbatch -a 0-119%9 --mem 4G -p long fit.sh $(id)";
    desk.with_sacct(&[&[
        ("JobName", "fit"),
        ("SubmitLine", line),
        ("WorkDir", desk.0.path().to_str().unwrap()),
    ]]);
    assert_eq!(desk.json("8850")["rerun"], "sbatch --array=17,114%9 --mem=8G -plong fit.sh '$(id)'");

    desk.write("fit.sh", "#SBATCH --mem-profile-max=6G\nfit --shards $SLURM_ARRAY_TASK_COUNT");
    assert_has(&desk.out("memprofile report 8850"), &["--mem-profile-max=8G", "goes by the array's size"]);
}
