//! What a report says of commands that are already stored, and of a job that has not ended.

use crate::{Desk, assert_has};

#[test]
fn a_stored_r_command_line_shows_spaces_and_no_other_does() {
    for (program, shown) in [("/usr/lib/R/bin/exec/R", "-e 'x <- 1'"), ("grep", "-e 'x~+~<-~+~1'")] {
        let desk = Desk::with("oom");
        desk.out(&format!(r#"sed -i "s|\"python[^\"]*liver.h5|\"{program} -e 'x~+~<-~+~1'|g" */*"#));
        assert_has(&desk.out("memprofile report"), &[shown]);
        let all = desk.out("memprofile report --json; memprofile report --html /dev/stdout");
        assert_eq!(all.contains("~+~"), program == "grep");
    }
}
