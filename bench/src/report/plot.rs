//! Line plots as SVG, and the frame and colours that all charts share.

use maud::{Markup, html};

use super::markup::document;

pub(crate) const WIDTH: f64 = 405.0;
pub(crate) const HEIGHT: f64 = 260.0;
const LEFT: f64 = 54.0;
const RIGHT: f64 = 385.0;
const TOP: f64 = 28.0;
const BOTTOM: f64 = 220.0;
/// A line with no more points than this shows each of them.
const MOST_DOTS: usize = 8;

pub(crate) const INK: &str = "#1f2328";
pub(crate) const FAINT_INK: &str = "#59636e";
pub(crate) const GRID: &str = "#e1e4e8";
/// The first seven stay apart under the common kinds of colour blindness.
const COLOURS: [&str; 10] = [
    "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000", "#7f3c8d",
    "#8c8c8c", "#a6761d",
];

pub(crate) fn colour(series: usize) -> &'static str {
    COLOURS[series % COLOURS.len()]
}

#[derive(Clone, Copy)]
pub(crate) enum Scale {
    /// From zero.
    Linear,
    Logarithmic,
    /// Logarithmic from 1, with 0 a step before that.
    Count,
    /// Each further nine takes the same room.
    Percentile,
}

#[derive(Clone, Copy)]
pub(crate) struct Axis {
    title: &'static str,
    scale: Scale,
}

impl Axis {
    pub(crate) const fn new(title: &'static str, scale: Scale) -> Axis {
        Axis { title, scale }
    }
}

pub(crate) struct Series<'a> {
    pub(crate) name: &'a str,
    pub(crate) points: Vec<(f64, f64)>,
}

/// An axis with its ticks: `first`, `first + 1` and so on to `last`, in units of `step`.
struct Ruler {
    axis: Axis,
    step: f64,
    first: i32,
    last: i32,
}

impl Scale {
    /// `None` for a value that has no place on this scale.
    fn place(self, value: f64) -> Option<f64> {
        let place = match self {
            Scale::Linear => value,
            Scale::Logarithmic => value.log10(),
            Scale::Count if value < 1.0 => value,
            Scale::Count => 1.0 + value.log10(),
            Scale::Percentile => -(1.0 - value / 100.0).log10(),
        };
        place.is_finite().then_some(place)
    }

    fn label(self, place: f64) -> String {
        let short = |value: f64| {
            let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
            let (size, unit) = units
                .into_iter()
                .find(|unit| value >= unit.0)
                .unwrap_or((1.0, ""));
            format!("{}{unit}", (value / size * 1e6).round() / 1e6)
        };
        match self {
            Scale::Linear => short(place),
            Scale::Logarithmic => short(10f64.powf(place)),
            Scale::Count if place < 1.0 => short(place),
            Scale::Count => short(10f64.powf(place - 1.0)),
            Scale::Percentile => short(100.0 - 10f64.powf(2.0 - place)) + "%",
        }
    }
}

impl Ruler {
    fn around(axis: Axis, values: impl Iterator<Item = f64>) -> Ruler {
        let places = Vec::from_iter(values.filter_map(|value| axis.scale.place(value)));
        let most = places.iter().copied().reduce(f64::max).unwrap_or(1.0);
        let (least, step) = match axis.scale {
            Scale::Linear => {
                let least_step = most.max(1e-3) / 5.0;
                let power = 10f64.powf(least_step.log10().floor());
                let mut steps = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power);
                (
                    0.0,
                    steps
                        .find(|step| *step >= least_step)
                        .unwrap_or(10.0 * power),
                )
            }
            Scale::Logarithmic => (places.iter().copied().fold(most, f64::min), 1.0),
            Scale::Count | Scale::Percentile => (0.0, 1.0),
        };
        let first = (least / step).floor() as i32;
        let last = ((most / step - 1e-6).ceil() as i32).max(first + 1);
        Ruler {
            axis,
            step,
            first,
            last,
        }
    }

    /// From 0 at the first tick to 1 at the last.
    fn share(&self, value: f64) -> Option<f64> {
        Some(
            (self.axis.scale.place(value)? / self.step - f64::from(self.first))
                / f64::from(self.last - self.first),
        )
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        (self.first..=self.last).map(|tick| {
            let share = f64::from(tick - self.first) / f64::from(self.last - self.first);
            (share, self.axis.scale.label(f64::from(tick) * self.step))
        })
    }
}

/// A pair of axes, on which any number of plots can be drawn.
pub(crate) struct Plot {
    x: Ruler,
    y: Ruler,
}

fn across(share: f64) -> f64 {
    LEFT + share * (RIGHT - LEFT)
}

fn up(share: f64) -> f64 {
    BOTTOM - share * (BOTTOM - TOP)
}

/// A coordinate, to a tenth of a pixel.
pub(crate) fn pixels(coordinate: f64) -> String {
    format!("{coordinate:.1}")
}

impl Plot {
    pub(crate) fn around(x: Axis, y: Axis, points: impl Iterator<Item = (f64, f64)>) -> Plot {
        let (xs, ys): (Vec<_>, Vec<_>) = points.unzip();
        Plot {
            x: Ruler::around(x, xs.into_iter()),
            y: Ruler::around(y, ys.into_iter()),
        }
    }

    /// Series take their [`colour`] from their order.
    pub(crate) fn draw<'a>(&self, title: &str, series: impl Iterator<Item = Series<'a>>) -> Markup {
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(title)
                font-size="11" fill=(FAINT_INK) text-anchor="middle" {
                text x=(LEFT) y="16" text-anchor="start" font-size="13" font-weight="600"
                    fill=(INK) { (title) }
                (self.frame())
                @for (index, series) in series.enumerate() { (self.line(series, colour(index))) }
            }
        }
    }

    /// A browser shows the series' name when the pointer rests on its line.
    fn line(&self, mut series: Series<'_>, colour: &str) -> Markup {
        series.points.sort_by(|a, b| a.0.total_cmp(&b.0));
        let placed = |(x, y)| Some((across(self.x.share(x)?), up(self.y.share(y)?)));
        let points = Vec::from_iter(series.points.into_iter().filter_map(placed));
        let path = String::from_iter(points.iter().map(|(x, y)| format!("{x:.1},{y:.1} ")));
        html! {
            g fill=(colour) {
                title { (series.name) }
                polyline points=(path) fill="none" stroke=(colour) stroke-width="1.8"
                    stroke-linejoin="round" {}
                @if points.len() <= MOST_DOTS {
                    @for (x, y) in points { circle cx=(pixels(x)) cy=(pixels(y)) r="3" {} }
                }
            }
        }
    }

    fn frame(&self) -> Markup {
        html! {
            @for (share, label) in self.x.ticks() {
                @let x = pixels(across(share));
                path d={ "M" (x) " " (TOP) "V" (BOTTOM) } stroke=(GRID) {}
                text x=(x) y=(BOTTOM + 15.0) { (label) }
            }
            @for (share, label) in self.y.ticks() {
                @let y = pixels(up(share));
                path d={ "M" (LEFT) " " (y) "H" (RIGHT) } stroke=(GRID) {}
                text x=(LEFT - 6.0) y=(y) dy="4" text-anchor="end" { (label) }
            }
            text x=(across(0.5)) y=(BOTTOM + 33.0) { (self.x.axis.title) }
            text transform={ "translate(12 " (up(0.5)) ") rotate(-90)" } { (self.y.axis.title) }
        }
    }
}

/// An SVG file with a title. It paints its own background, whose class is `page`.
pub(crate) fn chart(title: &str, width: f64, height: f64, content: Markup) -> String {
    document(html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox={ "0 0 " (width) " " (height) }
            width=(width) font-family="sans-serif" font-size="13" fill=(INK) role="img" {
            rect class="page" width="100%" height="100%" rx="6" fill="#fff" {}
            text x="16" y="26" font-size="16" font-weight="bold" { (title) }
            (content)
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_enclose_every_value_that_has_a_place() {
        for (scale, values, expected, share) in [
            (Scale::Linear, &[7100.0, 9.0][..], "0 2k 4k 6k 8k", 0.8875),
            (Scale::Logarithmic, &[10.0, 0.0, 0.3], "0.1 1 10", 1.0),
            (Scale::Count, &[10.0, 0.0, 700.0], "0 1 10 100 1k", 0.5),
            (
                Scale::Percentile,
                &[90.0, 99.99, 100.0],
                "0% 90% 99% 99.9% 99.99%",
                0.25,
            ),
        ] {
            let ruler = Ruler::around(Axis::new("", scale), values.iter().copied());
            assert_eq!(
                Vec::from_iter(ruler.ticks().map(|tick| tick.1)).join(" "),
                expected
            );
            assert!((ruler.share(values[0]).unwrap() - share).abs() < 1e-9);
        }
    }
}
