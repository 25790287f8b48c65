//! What Dockerfiles mean, as far as that shows without a sandbox.

use tempfile::TempDir;
use thawbox_containers::Config;

use super::actions::Action;
use super::plan::Planner;
use super::*;

/// Plans `text` on a base that has `BASE=base` and a command. Returns its target's configuration, and
/// its commands.
fn plan(text: impl AsRef<[u8]>) -> Result<(Config, Vec<crate::Run>)> {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join("base"), "").unwrap();
    let mut inputs = Inputs::new(Context::open(folder.path(), None)?);
    inputs.arguments.insert("GIVEN".into(), "given".into());
    let file = Dockerfile::parse("D", text.as_ref())?;
    file.check(&inputs, false)?;
    let (env, cmd) = (Some(vec!["BASE=base".into()]), Some(vec!["shell".into()]));
    let configure =
        &mut |_: &str| Ok(Some(Config { env: env.clone(), cmd: cmd.clone(), ..Config::default() }));
    let (_, stage) = Planner::plan((&file, &inputs), false, configure)?.pop_last().unwrap();
    let run = |(_, action)| if let Action::Run { run, .. } = action { Some(run) } else { None };
    Ok((stage.config, stage.steps.into_iter().filter_map(run).collect()))
}

fn scripts(text: impl AsRef<[u8]>) -> Vec<String> {
    plan(text).unwrap().1.into_iter().map(|mut run| run.words.pop().unwrap()).collect()
}

#[test]
fn variables_have_dockers_scopes() {
    let (config, runs) = plan(
        r#"ARG GLOBAL=g UNSEEN=u IMAGE=a
        FROM $IMAGE AS first
        ARG GLOBAL GIVEN=default TARGETARCH UNSET
        ARG A=1 B=${A}2
        FROM first
        ENV BASE=new OLD=$BASE QUOTED="a  b"'$c' SEEN=$GLOBAL$UNSEEN$B
        ENV LEGACY the  "rest"
        RUN x"#,
    )
    .unwrap();
    let without_path = |all: Variables| {
        let pairs = all.into_iter().filter(|it| it.0 != "PATH").map(|(a, b)| format!("{a}={b}"));
        Vec::from_iter(pairs).join(",")
    };
    let env = "LEGACY=the  rest,OLD=base,QUOTED=a  b$c,SEEN=g12";
    assert_eq!(without_path(config.variables().collect()), format!("BASE=new,{env}"));
    assert_eq!(
        without_path(runs[0].env.clone()),
        format!("A=1,B=12,BASE=new,GIVEN=given,GLOBAL=g,{env},TARGETARCH=amd64")
    );
}

#[test]
fn lines_are_joined_and_here_documents_are_not() {
    let text = "FROM a\nRUN a \\ \n  # no\n\n  b # c\nrun <<-E\n\t# d \\\n\tE\n\
        RUN x <<A && y << 'B'>f\n1\nA\n2\nB\nRUN echo $(( 1 << 2 )) \"<<E\" <<<s\n";
    let expected = [
        "a   b # c",
        "# d \\\n",
        "x <<A && y << 'B'>f\n1\nA\n2\nB",
        "echo $(( 1 << 2 )) \"<<E\" <<<s",
    ];
    assert_eq!(scripts(text), expected);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(scripts(&windows), expected);
    assert_eq!(
        scripts(Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes))),
        expected
    );
    assert_eq!(scripts("# escape=`\nFROM a\nRUN a `\n b\\\nRUN c"), ["a  b\\", "c"]);
}

#[test]
fn an_entry_point_clears_only_the_bases_command() {
    let command = |text: &str| {
        let (config, _) = plan(format!("FROM a\n{text}")).unwrap();
        [config.entrypoint, config.cmd].map(|it| it.unwrap_or_default().join("|"))
    };
    assert_eq!(command(r#"ENTRYPOINT ["a", "$b"]"#), ["a|$b", ""]);
    assert_eq!(command("CMD c d\nENTRYPOINT [ ]"), ["", "/bin/sh|-c|c d"]);
    assert_eq!(command("SHELL [\"bash\", \"-ec\"]\nCMD ['e']"), ["", "bash|-ec|['e']"]);
}

#[test]
fn what_is_not_supported_is_refused_with_its_line() {
    for (text, words) in [
        ("FETCH x", "unknown instruction"),
        ("RUN --mount=type=ssh,target=$HOME x", "type=ssh is not supported"),
        ("RUN --mount=type=cache,from=a,target=/c x", "with from is not supported"),
        ("RUN --mount=type=secret,id=a,required x", "--secret id=a"),
        ("RUN --mount=target=. x", "nothing can be mounted at /"),
        ("RUN --network=host x", "network=host is not supported"),
        ("RUN --security=insecure x", "not supported"),
        ("RUN --device=gpu x", "--device is not supported"),
        ("RUN <<EOF\nx", "ends the here-document"),
        // Neither Docker nor a shell takes this for the end.
        ("RUN <<EOF\nx\nEOF \n", "no line that is exactly \"EOF\""),
        ("COPY missing /", "there is no \"missing\""),
        ("COPY --chmod=rw base /", "is no mode"),
        ("COPY --from=1 a /", "no stage \"1\" comes before"),
        ("COPY --from=/etc passwd /", "does not name an image"),
        ("ADD https://example.com/a /", "needs a --policy"),
        ("ADD https://example.com/a.git#main /", "Git repository"),
        ("ENV A=b c", "NAME=VALUE"),
        ("ENV A=\"${NOTHING:?give it}\"", "give it"),
        ("FROM --platform=linux/arm64 a", "platform=linux/arm64 is not supported"),
        ("FROM $NOTHING", "is empty"),
    ] {
        let error = plan(format!("FROM a\n\n{text}")).expect_err(text).to_string();
        assert!(error.starts_with("D:3: ") && error.contains(words), "{error}");
    }
    let error = |text: &[u8]| plan(text).err().unwrap().to_string();
    assert!(error(b"# syntax=acme/frontend\nFROM a").starts_with("D:1: no syntax but"));
    assert!(error(b"FROM a AS b\nONBUILD RUN x\nFROM b").starts_with("D:3: its base has ONBUILD"));
    assert!(error(b"# caf\xe9\nFROM a\nRUN caf\xe9").starts_with("D:3: this is not UTF-8"));
}

#[test]
fn nothing_is_refused_for_what_only_a_base_knows_or_no_target_needs() {
    plan("FROM a\nARG A=$BASE\nENV B=${A}\nCOPY $B /\nENV C=${BASE:?}").unwrap();
    plan("# syntax=docker/dockerfile:1\nFROM --platform=linux/arm64 a\nFROM --platform=$BUILDPLATFORM a")
        .unwrap();
}
