//! The side-by-side figures as a picture: a pair of bars for each, on a scale of its own.

use super::{HEADLINES, Report, number, times};

const ROW: usize = 84;
const LONGEST_BAR: f64 = 440.0;

/// `None` unless every figure is there, at full scale.
pub fn chart(report: &Report) -> Option<String> {
    let height = 20 + ROW * HEADLINES.len();
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" viewBox="0 0 720 {height}" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>tidemark against Kafka Streams on the same job</title>
<rect width="720" height="{height}" rx="6" fill="#fff"/>
<text x="700" y="30" text-anchor="end" fill="#59636e">ratio in the worst round</text>
"##
    );
    for (row, headline) in HEADLINES.iter().enumerate() {
        let (ours, peer, ratio) = report.compare(headline).filter(|(ours, ..)| ours.scale == 1.0)?;
        let (top, title, unit) = (30 + row * ROW, headline.title, headline.unit);
        let better = if headline.more_is_better { "more" } else { "less" };
        svg += &format!(
            r##"<text x="20" y="{top}"><tspan font-weight="600">{title}</tspan><tspan dx="8" fill="#59636e">{unit}; {better} is better</tspan></text>
<text x="700" y="{}" text-anchor="end" font-size="20" font-weight="600">{}</text>
"##,
            top + 38,
            times(ratio)
        );
        for (y, name, figure, colour) in
            [(top + 10, "tidemark", ours, "#0b7285"), (top + 32, "Kafka Streams", peer, "#adb5bd")]
        {
            let width = LONGEST_BAR * figure.median / ours.median.max(peer.median);
            let (baseline, after, value) = (y + 14, 131.0 + width, number(figure.median));
            svg += &format!(
                r#"<text x="20" y="{baseline}">{name}</text><rect x="125" y="{y}" width="{width:.1}" height="18" fill="{colour}"/><text x="{after:.1}" y="{baseline}">{value}</text>
"#
            );
        }
    }
    Some(svg + "</svg>\n")
}
