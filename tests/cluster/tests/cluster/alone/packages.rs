use memprofile_cluster::admin::{plugstack, root};
use memprofile_cluster::{Home, assert_has, assert_near};

#[test]
fn the_deb_is_inactive_until_linked_then_profiles_and_leaves_nothing_behind() {
    let _undo = plugstack("include /etc/slurm/plugstack.conf.d/*.conf");
    let home = Home::alice();
    root("mkdir -p /etc/slurm/plugstack.conf.d; dpkg -i /lab/files/*.deb");
    let files = root("dpkg -L memprofile | grep memprofile");
    assert_has!(files, "man1/memprofile-report.1", "completions/memprofile");
    assert!(!home.out("srun --help").contains("--mem-profile"));

    root("ln -s /usr/share/memprofile/plugstack.conf /etc/slurm/plugstack.conf.d/memprofile.conf");
    assert_has!(root("/usr/bin/memprofile doctor"), "The recorder /usr/bin/memprofile");
    assert_near(home.batch("", "workload take=40 sleep=0.3").report().peak(), 40.0);

    root("rm /etc/slurm/plugstack.conf.d/memprofile.conf; dpkg --purge memprofile");
    assert_eq!(files.lines().filter(|file| std::path::Path::new(file).exists()).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(home.out("srun echo worked"), "worked");
}
