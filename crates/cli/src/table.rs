//! Text in aligned columns.

use std::fmt;

use crate::output::printable;

/// A heading over rows of `N` cells. No cell can put a control character on the terminal.
pub struct Table<const N: usize> {
    heading: String,
    rows: Vec<[String; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(heading: &str) -> Self {
        Self { heading: printable(heading), rows: Vec::new() }
    }

    pub fn row(&mut self, cells: [&str; N]) {
        self.rows.push(cells.map(printable));
    }
}

impl Table<2> {
    /// A row for each line, with the label beside the first.
    pub fn list(&mut self, label: &str, lines: &[String]) {
        for (index, line) in lines.iter().enumerate() {
            self.row([if index == 0 { label } else { "" }, line]);
        }
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    /// On a terminal, the last column wraps within itself.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let screen = rustix::termios::tcgetwinsize(std::io::stdout()).map(|size| size.ws_col);
        let screen = screen.ok().filter(|&columns| columns >= 40).map_or(usize::MAX, usize::from);
        let widths: [usize; N] = std::array::from_fn(|column| {
            self.rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
        });
        writeln!(f, "{}", self.heading)?;
        for row in &self.rows {
            let pad = |(cell, width): (&String, usize)| format!("  {cell:width$}");
            let front = row[..N - 1].iter().zip(widths).map(pad).collect::<String>() + "  ";
            let indent = " ".repeat(front.chars().count());
            let layout = textwrap::Options::new(screen)
                .initial_indent(&front)
                .subsequent_indent(&indent)
                .word_splitter(textwrap::WordSplitter::NoHyphenation)
                .break_words(false);
            for line in textwrap::wrap(&row[N - 1], layout) {
                writeln!(f, "{}", line.trim_end())?;
            }
        }
        Ok(())
    }
}
