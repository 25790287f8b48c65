//! A Dockerfile and, after a NUL byte, a `.dockerignore`. The build is planned, and nothing is run.

use std::path::Path;

use thawbox_builder::{Context, Dockerfile, Inputs, Selection};

use crate::assert_printable;

/// Says whether it could be built.
pub fn run(input: &[u8]) -> bool {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (text, ignore) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    let check = || {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let inputs = Inputs::new(Context::open(&folder, Some(ignore.into()))?);
        Selection::of(&inputs.context, "".as_ref()).expect("no rule leaves out the context itself");
        assert!(inputs.context.read("../Cargo.toml".as_ref()).ok().flatten().is_none());
        Dockerfile::parse("Dockerfile", text)?.check(&inputs, true)
    };
    check().map_err(assert_printable).is_ok()
}

/// Each instruction, in each of its forms.
pub fn seeds() -> Vec<Vec<u8>> {
    [
        "ARG A=a:1\nFROM $A AS b\nARG A B=\"${A%%:*}\"\nENV C=${B/a/'x y'} D=${U:-\\$}\nENV E f g\n\
         USER ${U:+u}\nWORKDIR ../${A#?}\nFROM --platform=$BUILDPLATFORM b\nCOPY --from=0 a b\n",
        "# syntax=docker/dockerfile:1\r\n# escape=`\r\nFROM scratch\r\nSHELL [\"a\", \"\\u0062\"]\r\n\
         CMD a `\r\n # b\r\n c\r\nENTRYPOINT []\r\nVOLUME [\"/v\"]\r\nEXPOSE 1\r\nLABEL a=b\r\n\
         HEALTHCHECK --retries=1 CMD a\r\nONBUILD RUN a\r\n",
        "FROM template:a\nRUN <<-A\n\t#!/b\n\tA\nRUN a <<A 3<< 'B'\nA\nB\nCOPY <<A lib.rs /d/\n$B\nA\n\
         RUN --network=none --mount=type=cache,target=/c,uid=1 --mount=source=bin,dst=b \\\n\
         --mount=type=secret,id=s,env=S [\"a\"]\n",
        "FROM a\nCOPY --chmod=u+x,go= --chown=a:b --parents --exclude=*.o [\"lib.rs\", \"t*/[a-f]?\", \"/\"]\n\
         ADD --unpack=true http://a/b /c\n\0# a\n**/t*\n!targets/[^a]*.rs\n/bin/../forge\n",
    ]
    .map(Vec::from)
    .into()
}
