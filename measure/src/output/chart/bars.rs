//! Charts with a row for each subject.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;
use thawbox::printable;

use super::{Area, COLOURS, Drawn, GRID, INK, Line, font, log_axis};
use crate::output::amount::{round_time, time};
use crate::statistics::median;
use crate::{Part, Phase};

/// The room for the subjects' names, and for the figure after the longest bar.
const NAMES: u32 = 210;
const FIGURES: u32 = 70;

/// A median, and the name that stands before it, if any.
struct Dot {
    /// Counted from the bottom.
    row: usize,
    median: f64,
    colour: RGBColor,
    label: String,
}

pub fn medians(area: &Area, lines: &[Line]) -> Drawn {
    let mut rows = Vec::from_iter(lines.iter().map(|it| (it.series[0].summary().p50 as f64, it)));
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    let rows = rows.into_iter().enumerate().map(|(row, (median, line))| {
        let colour = COLOURS[if line.profile.is_thawbox { 0 } else { 5 }];
        Dot { row, median, colour, label: line.label() }
    });
    dots(area, &Vec::from_iter(rows), lines.len())
}

/// Each subject has a row for each part, and an empty one.
pub fn overview(area: &Area, lines: &[Line], parts: &[(Part, String)]) -> Drawn {
    let (key, area) = area.split_vertically(24);
    let colours = [COLOURS[0], COLOURS[5], COLOURS[2]];
    for ((x, (_, name)), colour) in (10..).step_by(290).zip(parts).zip(colours) {
        key.draw(&Circle::new((x, 9), 6, colour.filled()))?;
        key.draw_text(&printable(name), &font(HPos::Left), (x + 12, 9))?;
    }
    let (each, mut all) = (parts.len() + 1, Vec::new());
    for (index, line) in lines.iter().rev().enumerate() {
        let mut label = line.label();
        for (place, ((part, _), colour)) in parts.iter().zip(colours).enumerate() {
            all.extend(line.series.iter().find(|it| it.key.part == *part).map(|series| Dot {
                row: index * each + parts.len() - 1 - place,
                median: median(&series.samples) as f64,
                colour,
                label: std::mem::take(&mut label),
            }));
        }
    }
    dots(&area, &all, lines.len() * each - 1)
}

/// A length on a logarithmic axis means nothing, so these are dots and not bars.
fn dots(area: &Area, dots: &[Dot], rows: usize) -> Drawn {
    let (range, marks) = log_axis(dots.iter().map(|dot| dot.median));
    let (left, axis) = (range.start, range.log_scale().with_key_points(marks));
    let mut chart = builder(area).build_cartesian_2d(axis, -0.5..rows as f64 - 0.5)?;
    (chart.configure_mesh().disable_y_mesh().disable_y_axis().bold_line_style(GRID))
        .x_label_formatter(&|&value| round_time(value))
        .label_style(font(HPos::Center))
        .draw()?;
    for Dot { row, median, colour, label } in dots {
        let [start, dot] = [left, median.max(1.0)].map(|x| (x, *row as f64));
        chart.draw_series([PathElement::new([start, dot], colour.mix(0.35))])?;
        chart.draw_series([Circle::new(dot, 6, colour.filled())])?;
        chart.draw_series([
            EmptyElement::at(dot) + Text::new(time(*median), (12, 0), font(HPos::Left))
        ])?;
        chart.draw_series([
            EmptyElement::at(start) + Text::new(label.clone(), (-8, 0), font(HPos::Right))
        ])?;
    }
    Ok(())
}

pub fn phases(area: &Area, lines: &[Line]) -> Drawn {
    let lengths = |line: &Line| {
        let phases = line.series[0].phases.iter();
        Vec::from_iter(phases.map(|(&phase, times)| (phase, median(times) as f64)))
    };
    let whole = |line: &Line| lengths(line).iter().map(|(_, length)| length).sum::<f64>();
    let (key, area) = area.split_vertically(24);
    let used = Phase::ALL.into_iter().filter(|it| lines[0].series[0].phases.contains_key(it));
    for (x, phase) in (NAMES as i32..).step_by(110).zip(used) {
        key.draw(&Rectangle::new([(x, 2), (x + 14, 16)], colour(phase).filled()))?;
        key.draw_text(&phase.to_string(), &font(HPos::Left), (x + 20, 9))?;
    }

    let longest = lines.iter().map(whole).fold(1.0, f64::max);
    let mut chart =
        builder(&area).build_cartesian_2d(0.0..longest, -0.5..lines.len() as f64 - 0.5)?;
    (chart.configure_mesh().disable_y_mesh().disable_y_axis().bold_line_style(GRID))
        .max_light_lines(0)
        .x_label_formatter(&|&value| if value > 0.0 { round_time(value) } else { "0".into() })
        .label_style(font(HPos::Center))
        .axis_style(INK)
        .draw()?;
    for (row, line) in lines.iter().rev().enumerate() {
        let (mut end, y) = (0.0, row as f64);
        chart.draw_series([
            EmptyElement::at((end, y)) + Text::new(line.label(), (-8, 0), font(HPos::Right))
        ])?;
        chart.draw_series(lengths(line).into_iter().map(|(phase, length)| {
            end += length;
            Rectangle::new([(end - length, y - 0.35), (end, y + 0.35)], colour(phase).filled())
        }))?;
        chart.draw_series([
            EmptyElement::at((end, y)) + Text::new(time(end), (6, 0), font(HPos::Left))
        ])?;
    }
    Ok(())
}

fn builder<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_left(NAMES).margin_right(FIGURES).x_label_area_size(34);
    builder
}

fn colour(phase: Phase) -> RGBColor {
    COLOURS[match phase {
        Phase::Queue => 6,
        Phase::Open => 3,
        Phase::Start => 0,
        Phase::Run => 1,
        Phase::Teardown => 2,
    }]
}
