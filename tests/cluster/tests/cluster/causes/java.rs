use memprofile_cluster::{Home, assert_has, word_after};

/// Keeps so many MiB alive, and then makes so many of garbage.
const HOLD: &str =
    "public class Hold { static byte[] last; public static void main(String[] mib) throws Exception {
    byte[][] held = new byte[Integer.parseInt(mib[0]) * 16][];
    for (int i = 0; i < held.length; i++) held[i] = new byte[65000];
    for (int i = Integer.parseInt(mib[1]) * 16; i > 0; i--) last = new byte[65000];
    java.nio.ByteBuffer[] buffers = new java.nio.ByteBuffer[mib.length > 2 ? Integer.parseInt(mib[2]) / 10 : 0];
    for (int i = 0; i < buffers.length; i++) { buffers[i] = java.nio.ByteBuffer.allocateDirect(10 << 20); Thread.sleep(100); }
    Thread.sleep(1200);
    System.out.println(held.length);
} }";

/// One test, as compiling takes long under emulation.
#[test]
fn a_heap_that_is_too_small_too_large_or_tied_to_the_limit_gets_advice_that_works() {
    let home = Home::alice();
    home.write("Hold.java", HOLD);
    home.out("javac -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -proc:none Hold.java");
    let run = |option: &str, heap: &str, mib: &str| home.batch(option, &format!("java {heap} Hold {mib}"));
    let follow = |finding: &str| format!("-Xmx{}", word_after(finding, "-Xmx"));

    let small = run("--mem=400M", "-Xmx60m", "90 0");
    let finding = small.finding("java_heap");
    assert_has!(finding, "OutOfMemoryError", "(-Xmx60m)", "Raise the heap");
    assert_eq!(small.option(), "--mem=400M");
    let healthy = run(&small.option(), &follow(&finding), "90 0");
    healthy.assert_succeeded();
    assert!(healthy.kinds().is_empty(), "{}", healthy.text());

    let tied = run("--mem=800M", "", "110 0");
    tied.assert_succeeded();
    let finding = tied.finding("java_heap");
    assert_has!(finding, "no -Xmx", "200 MiB of 800 MiB");
    assert_eq!(tied.option(), "--mem=800M");
    run(word_after(&finding, "together with "), &follow(&finding), "110 0").assert_succeeded();

    let direct = |option: &str| run(option, "-Xmx40m -XX:MaxDirectMemorySize=1g", "5 0 250");
    let native = direct("--mem=220M");
    assert_has!(native.finding("java_native"), "Leave -Xmx alone");
    direct(&native.option()).assert_succeeded();

    let large = run("--mem=150M", "-Xms145m -Xmx145m", "100 200");
    assert_has!(large.finding("java_heap"), "(-Xmx145m)", "no room in 150 MiB");
    run(&large.option(), "-Xms145m -Xmx145m", "100 200").assert_succeeded();
}
