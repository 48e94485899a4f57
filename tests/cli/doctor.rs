use crate::support::*;

#[tokio::test]
async fn a_sound_codex_passes_and_its_instruction_file_is_named() {
    let kit = TestKit::start().await.unwrap();
    let instructions = write(kit.home(), "AGENTS.md", "Be terse.");
    let ran = run(in_kit(BINARY, &kit).arg("doctor")).await;
    assert!(ran.ok && !ran.out.contains("FAULT"), "{}", ran.out);
    let topics: Vec<_> = ran.out.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(topics, ["binary", "version", "sign-in", "declaration", "instructions", "models"]);
    assert!(ran.out.contains(instructions.to_str().unwrap()) && kit.model.requests().is_empty());
}

#[tokio::test]
async fn each_fault_comes_with_what_to_do() {
    let kit = TestKit::start().await.unwrap();
    let doctor = async |arguments: &[&str]| {
        let ran = run(in_kit(BINARY, &kit).arg("doctor").args(arguments)).await;
        assert!(!ran.ok && ran.out.contains("FAULT"), "{}", ran.out);
        ran.out
    };
    assert!(doctor(&["--codex", "/nowhere/codex"]).await.contains("npm install -g @openai/codex"));

    let settings = std::fs::read_to_string(kit.home().join("config.toml")).unwrap();
    write(kit.home(), "config.toml", format!("{settings}requires_openai_auth = true\n"));
    assert!(doctor(&[]).await.contains("codex login"));
    write(kit.home(), "config.toml", format!("{settings}broken = \n"));
    assert!(doctor(&[]).await.contains("config.toml"));
}

#[tokio::test]
async fn managed_requirements_that_force_codexs_tools_on_are_named() {
    let kit = TestKit::hosted().await.unwrap();
    kit.sign_in(&codex_dynamic_tools::testing::SignIn::Enterprise("managed".into())).unwrap();
    kit.model.configure(|service| service.requirements = "[features]\nshell_tool = true\n".into());
    let ran = run(in_kit(BINARY, &kit).arg("doctor")).await;
    assert!(
        !ran.ok && ["shell_tool", "--accept-managed-features"].iter().all(|part| ran.out.contains(part)),
        "{}",
        ran.out
    );
    assert!(run(in_kit(BINARY, &kit).args(["doctor", "--accept-managed-features"])).await.ok);
}
