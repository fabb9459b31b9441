//! The suggestion on sites that bound what a job may ask for.

use memprofile_cluster::admin::reconfigure;
use memprofile_cluster::{Home, assert_has};

#[test]
fn under_vsizefactor_the_request_covers_the_address_space() {
    let _undo = reconfigure("slurm.conf:VSizeFactor=110");
    let home = Home::alice();
    home.write("reserve.py", "import mmap, time\nheld = mmap.mmap(-1, 250 << 20)\nmore = [(b'x' * 10**7, time.sleep(0.2)) for _ in range(8)]");
    let refused = home.batch("--mem=280M", "python3 reserve.py");
    assert_has!(refused.finding("address_space_limit"), "VSizeFactor", refused.option());
    let worked = home.batch(&refused.option(), "python3 reserve.py");
    worked.assert_succeeded();
    home.batch(&worked.option(), "python3 reserve.py").assert_succeeded();
}
