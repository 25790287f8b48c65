//! Docker's `config.json`, as it is found.

use crate::credentials::{Credentials, in_config};

#[test]
fn entries_are_found_under_each_of_a_registrys_names() {
    let text = r#"{"credsStore": "not-installed", "credHelpers": null, "other": 1, "auths": {
        "https://index.docker.io/v1/": {"auth": "bWU6cDp3"},
        "http://Plain.example:5000": {"username": "you", "password": "word"},
        "token.example": {"registrytoken": "abc"},
        "refresh.example": {"auth": "MDAwMDo=", "identitytoken": "def"},
        "empty.example": {}
    }}"#;
    let password =
        |user: &str, word: &str| Credentials::Password { user: user.into(), password: word.into() };
    let wide = Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [text.as_bytes(), format!("\u{feff}{text}\r\n").as_bytes(), &wide] {
        for (registry, expected) in [
            ("docker.io", password("me", "p:w")),
            ("plain.example:5000", password("you", "word")),
            ("token.example", Credentials::Token("abc".into())),
            ("refresh.example", Credentials::RefreshToken("def".into())),
            ("empty.example", Credentials::None),
            ("plain.example", Credentials::None),
        ] {
            assert_eq!(in_config(bytes, registry), Ok(expected));
        }
    }
}

#[test]
fn a_mistake_is_placed_and_not_quoted() {
    let reason = in_config(b"{\n\"auths\": \"hunter2\"}", "docker.io").unwrap_err();
    assert!(reason.contains("line 2") && !reason.contains("hunter2"), "{reason}");
}
