//! Shows a long command's progress on stderr: as a bar on a terminal, and elsewhere as a line now and then.

use std::cell::RefCell;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use crate::maintenance::Progress;

const LINE_EVERY: Duration = Duration::from_secs(10);

/// The bar of the part that is under way, and when a line last told of that.
#[derive(Default)]
pub(super) struct Meter(RefCell<Option<(ProgressBar, Instant)>>);

impl Progress for Meter {
    fn begin(&self, what: &str, total: Option<u64>) {
        self.0.take();
        let _ = writeln!(io::stderr(), "{what}");
        let style =
            ProgressStyle::with_template("{bar:30} {human_pos} of {human_len}, {eta} left").expect("it is well formed");
        let bar = |total| ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
        self.0.replace(total.map(|total| (bar(total), Instant::now())));
    }

    fn advance(&self, units: u64) {
        let Some((bar, told)) = &mut *self.0.borrow_mut() else { return };
        bar.inc(units);
        if bar.is_hidden() && told.elapsed() >= LINE_EVERY {
            let total = bar.length().unwrap_or_default();
            let _ = writeln!(io::stderr(), "  {} of {}", HumanCount(bar.position().min(total)), HumanCount(total));
            *told = Instant::now();
        }
    }
}
