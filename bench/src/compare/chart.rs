//! One SVG chart of the ratios to Kafka that have a target.
//!
//! A figure of which less is better is inverted, so that a longer bar is always better. The scale
//! is logarithmic and bars start at 1×, so one that points left is a figure on which Kafka wins.

use maud::{Markup, html};

use super::comparison::Comparison;
use super::figure::Figure;
use super::target::Target;
use crate::report::plot::{FAINT_INK, GRID, INK, chart, pixels};
use crate::report::table::number;

const WIDTH: f64 = 900.0;
const LEFT: f64 = 404.0;
const RIGHT: f64 = 736.0;
const TOP: f64 = 64.0;
const ROW: f64 = 30.0;

struct Bar<'a> {
    figure: &'a Figure,
    /// How many times better than Kafka the figure is.
    times: f64,
    /// How many times better it should be.
    target: f64,
}

/// The horizontal axis, between two powers of two.
struct Scale {
    least_power: i32,
    most_power: i32,
}

impl Bar<'_> {
    fn of(figure: &Figure) -> Option<Bar<'_>> {
        let ratio = figure.ratio.filter(|ratio| *ratio > 0.0)?;
        let (times, target) = match figure.target? {
            Target::RatioAtLeast(bound) | Target::RatioOrDiskRate { ratio: bound, .. } => {
                (ratio, bound)
            }
            Target::RatioAtMost(bound) | Target::RatioOrDurableWrites { ratio: bound, .. } => {
                (ratio.recip(), bound.recip())
            }
            Target::AtLeast(_) | Target::AtMost(_) | Target::AlwaysAtMost(_) => return None,
        };
        Some(Bar {
            figure,
            times,
            target,
        })
    }

    fn draw(&self, scale: &Scale, y: f64) -> Markup {
        let (colour, verdict) = match self.figure.met {
            Some(true) => ("#1f6feb", "met"),
            _ => ("#d9822b", "missed"),
        };
        html! {
            g transform={ "translate(0 " (y) ")" } {
                text x="16" y="4" font-weight="bold" { (self.figure.label()) }
                text x="190" y="4" { (self.figure.name) }
                path d={ "M" (scale.x(1.0)) " 0H" (scale.x(self.times)) } stroke=(colour)
                    stroke-width="16" {}
                path d={ "M" (scale.x(self.target)) " -12v24" } stroke=(INK) stroke-width="2.5" {}
                text x=(RIGHT + 24.0) y="4" {
                    tspan font-weight="bold" { (number(self.times)) "×" }
                    ", " (verdict)
                    @if !self.figure.unfit.is_empty() { " †" }
                }
            }
        }
    }
}

impl Scale {
    /// `None` without bars.
    fn around(bars: &[Bar<'_>]) -> Option<Scale> {
        let ratios = bars.iter().flat_map(|bar| [bar.times, bar.target]);
        let powers = ratios.map(|times| times.log2().clamp(-20.0, 20.0));
        Some(Scale {
            least_power: powers.clone().reduce(f64::min)?.min(0.0).floor() as i32,
            most_power: powers.fold(1.0, f64::max).ceil() as i32,
        })
    }

    fn span(&self) -> f64 {
        f64::from(self.most_power - self.least_power)
    }

    fn x(&self, times: f64) -> String {
        let share = (times.log2() - f64::from(self.least_power)) / self.span();
        pixels(LEFT + share * (RIGHT - LEFT))
    }

    fn draw(&self, bottom: f64) -> Markup {
        let step = (self.span() / 8.0).ceil() as i32;
        let powers = (self.least_power..=self.most_power).filter(|power| power % step == 0);
        html! {
            @for power in powers {
                @let x = self.x(2f64.powi(power));
                @let stroke = if power == 0 { FAINT_INK } else { GRID };
                path d={ "M" (x) " " (TOP) "V" (bottom) } stroke=(stroke) {}
                text x=(x) y=(bottom + 18.0) text-anchor="middle" fill=(FAINT_INK) {
                    @if power < 0 { "1/" (1 << -power) } @else { (1 << power) "×" }
                }
            }
        }
    }
}

/// `None` without such a ratio.
pub(super) fn ratios(comparison: &Comparison) -> Option<String> {
    let version = comparison.kafka_version.as_deref()?;
    let bars = Vec::from_iter(comparison.figures.iter().filter_map(Bar::of));
    let scale = Scale::around(&bars)?;
    let bottom = TOP + ROW * bars.len() as f64;
    let content = html! {
        text x="16" y="46" fill=(FAINT_INK) {
            "Ratios of medians. A black mark is the target ratio, and Kafka wins where a bar "
            "points left. † is not fit to publish."
        }
        (scale.draw(bottom))
        @for (row, bar) in bars.iter().enumerate() {
            (bar.draw(&scale, TOP + ROW * (row as f64 + 0.5)))
        }
    };
    let title = format!("How many times better than Apache Kafka {version}");
    Some(chart(&title, WIDTH, bottom + 32.0, content))
}
