//! Charts, as SVG.

mod bars;
mod lines;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use thawbox::printable;

use super::amount::{count, rate, round_time};
use crate::{Part, Profile, Series};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

const WIDTH: u32 = 900;
const INK: RGBColor = RGBColor(0x1c, 0x24, 0x30);
const GRID: RGBColor = RGBColor(0xe2, 0xe6, 0xec);
/// Thawbox's lines are solid and the peers' dashed, so the two may share colours.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x00, 0x6b, 0xb6),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0x6b, 0x72, 0x80),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0xd5, 0x4e, 0x00),
    RGBColor(0xb8, 0x5c, 0xb0),
    RGBColor(0x1c, 0x24, 0x30),
];

/// One subject's series in one part.
#[derive(Clone)]
pub struct Line<'a> {
    /// The subject's place among all, which gives it one colour throughout.
    pub number: usize,
    pub profile: &'a Profile,
    pub series: Vec<&'a Series>,
}

pub enum Kind {
    /// Each subject's median in each of these parts, with their names.
    Overview(Vec<(Part, String)>),
    /// Each subject's median, in order.
    Medians,
    /// The share of runs that took at most each time: the CDF.
    Shares,
    /// Thawbox's phases, stacked.
    Phases,
    /// The median at each point of a sweep, with the way to write a point.
    Curves(fn(f64) -> String),
    /// The runs a second with each number of cores.
    Rates,
}

pub struct Chart<'a> {
    kind: Kind,
    name: String,
    subject: String,
    lines: Vec<Line<'a>>,
}

impl<'a> Chart<'a> {
    /// `None` if it would be empty.
    pub fn new(kind: Kind, name: &str, subject: &str, lines: &[Line<'a>]) -> Option<Self> {
        let mut lines = lines.to_vec();
        lines.retain(|line| line.profile.is_thawbox || !matches!(kind, Kind::Phases));
        (!lines.is_empty()).then(|| Self {
            kind,
            name: name.into(),
            subject: subject.into(),
            lines,
        })
    }

    fn suffix_and_measure(&self) -> (&'static str, &'static str) {
        match self.kind {
            Kind::Overview(_) | Kind::Medians => {
                ("medians", "median from request to teardown, log scale")
            }
            Kind::Shares => ("cdf", "share of runs that had ended by each time"),
            Kind::Phases => ("phases", "each phase's median, and their sum"),
            Kind::Curves(_) | Kind::Rates => ("curves", "median and its 95% interval"),
        }
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}.svg", self.name, self.suffix_and_measure().0)
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.subject, self.suffix_and_measure().1)
    }

    pub fn svg(&self) -> String {
        let rows = self.lines.len() as u32;
        let height = match &self.kind {
            Kind::Overview(parts) => 110 + 18 * rows * (parts.len() as u32 + 1),
            Kind::Medians => 90 + 24 * rows,
            Kind::Phases => 110 + 24 * rows,
            Kind::Shares | Kind::Curves(_) | Kind::Rates => (90 + 20 * rows).max(360),
        };
        let mut svg = String::new();
        let drawn =
            self.draw(&SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area());
        drawn.expect("it draws into memory");
        svg
    }

    fn draw(&self, whole: &Area) -> Drawn {
        whole.fill(&WHITE)?;
        let bold = ("sans-serif", 18, FontStyle::Bold).into_font().color(&INK);
        whole.draw_text(&self.title(), &bold.pos(Pos::new(HPos::Left, VPos::Center)), (10, 18))?;
        let area = whole.margin(44, 0, 10, 10);
        match &self.kind {
            Kind::Overview(parts) => bars::overview(&area, &self.lines, parts),
            Kind::Medians => bars::medians(&area, &self.lines),
            Kind::Phases => bars::phases(&area, &self.lines),
            Kind::Shares => lines::shares(&area, &self.lines),
            Kind::Curves(show) => lines::curves(&area, &self.lines, *show, (|it| it, round_time)),
            Kind::Rates => lines::curves(&area, &self.lines, count, (rate, count)),
        }?;
        whole.present()
    }
}

impl Line<'_> {
    fn label(&self) -> String {
        printable(&self.profile.label).chars().take(30).collect()
    }

    fn colour(&self) -> RGBColor {
        COLOURS[self.number % COLOURS.len()]
    }
}

/// Text whose middle is level with its point, and whose `side` is at it.
fn font(side: HPos) -> TextStyle<'static> {
    ("sans-serif", 16).into_font().color(&INK).pos(Pos::new(side, VPos::Center))
}

/// A logarithmic axis that holds all `values`, and round marks, which are fewer on a long one.
fn log_axis(values: impl Iterator<Item = f64>) -> (std::ops::Range<f64>, Vec<f64>) {
    let ends = |(low, high): (f64, f64), value: f64| (low.min(value), high.max(value));
    let (low, high) = values.map(|value| value.max(1.0)).fold((f64::MAX, 1.0), ends);
    let range = low.min(high) / 1.5..high * 1.5;
    let steps: &[f64] = match high / low {
        ..100.0 => &[1.0, 2.0, 5.0],
        ..10_000.0 => &[1.0, 3.0],
        _ => &[1.0],
    };
    let marks = (0..20).flat_map(|power| steps.iter().map(move |step| step * 10_f64.powi(power)));
    (range.clone(), marks.filter(|mark| range.contains(mark)).collect())
}
