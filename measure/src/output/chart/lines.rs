//! Charts with a line for each subject, and a key beside them.

use plotters::prelude::*;
use plotters::style::text_anchor::HPos;

use super::{Area, Drawn, GRID, Line, WIDTH, font, log_axis};
use crate::output::amount::round_time;

/// The most steps in the line of one distribution.
const STEPS: usize = 100;

pub fn shares(area: &Area, lines: &[Line]) -> Drawn {
    let samples = lines.iter().flat_map(|line| &line.series[0].samples);
    let (range, marks) = log_axis(samples.map(|&sample| sample as f64));
    let area = beside_key(area, lines)?;
    let mut chart =
        builder(&area).build_cartesian_2d(range.log_scale().with_key_points(marks), 0.0..1.0)?;
    (chart.configure_mesh().bold_line_style(GRID).max_light_lines(0).y_labels(6))
        .x_label_formatter(&|&value| round_time(value))
        .y_label_formatter(&|share| format!("{:.0}%", share * 100.0))
        .label_style(font(HPos::Center))
        .draw()?;
    for line in lines {
        let mut sorted = line.series[0].samples.clone();
        sorted.sort_unstable();
        let (count, steps) = (sorted.len(), sorted.len().min(STEPS));
        let ranks = (0..steps).map(|step| step * count / steps).chain([count - 1]);
        let point = |rank: usize| (sorted[rank].max(1) as f64, (rank + 1) as f64 / count as f64);
        let points = [(point(0).0, 0.0)].into_iter().chain(ranks.map(point));
        stroke(&area, line, points.map(|point| chart.backend_coord(&point)).collect())?;
    }
    Ok(())
}

/// What is plotted for a sample, and how that is written.
type Measure = (fn(f64) -> f64, fn(f64) -> String);

pub fn curves(area: &Area, lines: &[Line], show: fn(f64) -> String, measure: Measure) -> Drawn {
    let points = |line: &Line| {
        let mut points = Vec::from_iter(line.series.iter().map(|series| {
            let summary = series.summary();
            let [low, high] = summary.p50_interval.unwrap_or([summary.p50; 2]);
            let [median, low, high] = [summary.p50, low, high].map(|it| measure.0(it as f64));
            let size = series.key.size.unwrap_or(0) as f64;
            [size, median, low.min(high), low.max(high)].map(|it| it.max(1.0))
        }));
        points.sort_by(|a, b| a[0].total_cmp(&b[0]));
        points
    };
    let points = Vec::from_iter(lines.iter().map(points));
    let mut sizes = Vec::from_iter(points.iter().flatten().map(|point| point[0]));
    sizes.sort_by(f64::total_cmp);
    sizes.dedup();
    let across = log_axis(sizes.iter().copied()).0.log_scale().with_key_points(sizes);
    let (range, marks) = log_axis(points.iter().flatten().flat_map(|point| [point[2], point[3]]));
    let area = beside_key(area, lines)?;
    let mut chart =
        builder(&area).build_cartesian_2d(across, range.log_scale().with_key_points(marks))?;
    (chart.configure_mesh().bold_line_style(GRID).max_light_lines(0))
        .x_label_formatter(&|&size| show(size))
        .y_label_formatter(&|&value| measure.1(value))
        .label_style(font(HPos::Center))
        .draw()?;
    for (line, points) in lines.iter().zip(points) {
        let bar = |&[x, median, low, high]: &[f64; 4]| {
            ErrorBar::new_vertical(x, low, median, high, line.colour().filled(), 8)
        };
        chart.draw_series(points.iter().map(bar))?;
        stroke(
            &area,
            line,
            points.iter().map(|it| chart.backend_coord(&(it[0], it[1]))).collect(),
        )?;
    }
    Ok(())
}

fn builder<'a, 'b>(area: &'a Area<'b>) -> ChartBuilder<'a, 'static, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.margin_top(6).margin_right(24).x_label_area_size(34).y_label_area_size(60);
    builder
}

/// Draws the key, and returns the rest of `area`.
fn beside_key<'a>(
    area: &Area<'a>,
    lines: &[Line],
) -> Result<Area<'a>, DrawingAreaErrorKind<std::io::Error>> {
    let (rest, key) = area.split_horizontally(WIDTH - 260);
    let (left, top) = key.get_base_pixel();
    for (y, line) in (12..).step_by(20).zip(lines) {
        stroke(&key, line, vec![(left, top + y), (left + 28, top + y)])?;
        key.draw_text(&line.label(), &font(HPos::Left), (34, y))?;
    }
    Ok(rest)
}

/// Joins `points`, which are measured from the corner of the whole chart.
fn stroke(area: &Area, line: &Line, points: Vec<(i32, i32)>) -> Drawn {
    let (style, (left, top)) = (line.colour().stroke_width(2), area.get_base_pixel());
    let mut points = Vec::from_iter(points.into_iter().map(|(x, y)| (x - left, y - top)));
    points.dedup();
    match line.profile.is_thawbox {
        true => area.draw(&PathElement::new(points, style)),
        false => area.draw(&plotters::element::DashedPathElement::new(points, 6, 4, style)),
    }
}
