//! Each file in `ui-tests/fail` makes one mistake, and its `.stderr` is what the compiler says. The expected text is
//! that of the `rust-version` in `Cargo.toml`; `TRYBUILD=overwrite` writes it anew.

#[test]
fn mistakes_do_not_compile_and_their_twins_do() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("ui-tests/fail/*.rs");
    cases.pass("ui-tests/pass/*.rs");
}
