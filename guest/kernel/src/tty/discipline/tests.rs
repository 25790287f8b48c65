use super::*;
use crate::io::VecSink;
use crate::testing::Random;

fn with(change: impl FnOnce(&mut Settings)) -> Discipline {
    let mut discipline = Discipline::default();
    discipline.change(change);
    discipline
}

/// What each call of `read` gives, until one would wait.
fn reads(room: usize, mut read: impl FnMut(&mut dyn Sink) -> Result<usize>) -> Vec<String> {
    let once = || {
        let mut sink = VecSink::new(room);
        read(&mut sink).ok().map(|_| String::from_utf8_lossy(&sink.bytes).into())
    };
    core::iter::from_fn(once).collect()
}

impl Discipline {
    fn change(&mut self, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.settings();
        change(&mut settings);
        self.configure(settings);
    }

    fn press(&mut self, keys: &str) {
        assert_eq!(self.type_in(&mut keys.as_bytes()), Ok(keys.len()));
    }

    fn lines(&mut self) -> Vec<String> {
        reads(usize::MAX, |sink| self.read(sink))
    }

    fn screen(&mut self) -> String {
        reads(usize::MAX, |sink| self.read_shown(sink)).concat()
    }
}

#[test]
fn editing_keeps_the_line_and_the_screen_in_step() {
    for (keys, line, screen) in [
        ("ab\x7fc\r", "ac\n", "ab< <c\r\n"),
        ("\x7f\x15\x17a\r", "a\n", "a\r\n"),
        ("a bc \x17\r", "a \n", "a bc < << << <\r\n"),
        ("ab\x15c\r", "c\n", "ab< << <c\r\n"),
        ("\x01\x7f\r", "\n", "^A< << <\r\n"),
        ("abc\t\x7f\r", "abc\n", "abc\t<<<<<\r\n"),
        ("€\x7f\r", "\n", "€< <\r\n"),
        ("\x16\x03\x16\r\r", "\x03\r\n", "^<^C^<^M\r\n"),
        ("ab\x12\r", "ab\n", "ab^R\r\nab\r\n"),
    ] {
        let mut discipline = with(|settings| settings.input |= IUTF8);
        discipline.press(keys);
        assert_eq!(discipline.lines(), [line]);
        assert_eq!(discipline.screen().replace('\x08', "<"), screen);
    }
}

#[test]
fn a_read_stops_at_the_end_of_a_line_and_an_empty_push_is_the_end_of_the_file() {
    let mut discipline = Discipline::default();
    discipline.press("long\nab\x04\x04unfinished");
    assert_eq!(discipline.readable_bytes(), 7);
    assert_eq!(reads(2, |sink| discipline.read(sink)), ["lo", "ng", "\n", "ab", ""]);
    assert!(!discipline.is_readable());
}

#[test]
fn an_overlong_line_is_cut_but_can_still_be_ended() {
    let mut discipline = Discipline::default();
    discipline.press(&"x".repeat(2 * BUFFER_SIZE));
    discipline.press("\x7fy\nnext\n");
    assert_eq!(discipline.lines(), ["x".repeat(BUFFER_SIZE - 2) + "y\n", "next\n".into()]);
}

#[test]
fn a_signal_key_discards_input_unless_told_not_to() {
    for (modes, line) in [(0, "b\n"), (NOFLSH, "ab\n")] {
        let mut discipline = with(|settings| settings.local |= modes);
        discipline.press("a\x03\x1a\x1cb\n");
        assert_eq!(discipline.signals, [SIGINT, SIGTSTP, SIGQUIT]);
        assert_eq!(discipline.lines(), [line]);
    }
}

#[test]
fn what_was_typed_survives_a_change_of_mode() {
    let mut discipline = Discipline::default();
    discipline.press("a\nb\x04c");
    discipline.change(|settings| settings.local &= !ICANON);
    assert_eq!(discipline.lines(), ["a\nb\0c"]);
    discipline.press("d\x7f");
    discipline.change(|settings| settings.local |= ICANON);
    assert_eq!(discipline.lines(), ["d\x7f"]);
}

#[test]
fn stopped_output_holds_the_echo_and_no_key_undoes_a_suspension() {
    let mut discipline = Discipline::default();
    discipline.press("\x13a");
    assert_eq!((discipline.write(&mut &b"x"[..]), discipline.screen()), (Err(EAGAIN), "".into()));
    discipline.press("\x11");
    assert_eq!(discipline.screen(), "a");
    discipline.suspend_output();
    discipline.press("\x11\x03");
    assert!(!discipline.is_writable());
    discipline.resume_output();
    assert_eq!(discipline.screen(), "^C");
}

#[test]
fn the_end_of_input_gives_up_an_unfinished_line_and_restarts_output() {
    let mut discipline = Discipline::default();
    discipline.press("ab\x13");
    discipline.end_input();
    let mut read = || discipline.read(&mut VecSink::new(9));
    assert_eq!([read(), read(), read()], [Ok(2), Ok(0), Ok(0)]);
    assert!(discipline.is_writable());
}

#[test]
fn a_slow_reader_loses_nothing() {
    for mode in [ICANON, 0] {
        let (mut random, mut discipline) = (Random::new(1), with(|settings| settings.local = mode));
        let text: Vec<_> =
            (0..200_000).map(|_| b"abcdefg\n"[random.below(8)]).chain(*b"\n").collect();
        let (mut rest, mut received) = (&text[..], Vec::new());
        while received.len() < text.len() {
            let mut keys = &rest[..random.below(3000).min(rest.len())];
            rest = &rest[discipline.type_in(&mut keys).unwrap_or(0)..];
            let mut sink = VecSink::new(1 + random.below(100));
            assert!(discipline.read(&mut sink).is_ok() || !rest.is_empty());
            received.extend(sink.bytes);
        }
        assert_eq!(received, text);
    }
}

#[test]
fn any_keys_in_any_modes_stay_within_bounds_and_agree_with_poll() {
    let (mut random, mut discipline) = (Random::new(2), Discipline::default());
    for _ in 0..20_000 {
        let mut sink = VecSink::new(1 + random.below(300));
        match random.below(20) {
            0 => {
                let bytes = random.bytes(size_of::<Settings>());
                discipline.configure(Settings::read_from_bytes(&bytes).unwrap().normalised());
            }
            1 => drop(discipline.write(&mut &random.bytes(500)[..])),
            2..5 => {
                let has_output = discipline.shown_bytes() > 0;
                assert_eq!(discipline.read_shown(&mut sink).is_ok(), has_output);
            }
            5..10 => assert!(!discipline.is_readable() || discipline.read(&mut sink).is_ok()),
            _ => drop(discipline.type_in(&mut &random.bytes(200)[..])),
        }
        assert!(discipline.input.occupancy() + discipline.draft.bytes.len() <= BUFFER_SIZE);
        assert!(discipline.shown_bytes() < 20 * BUFFER_SIZE);
    }
}
