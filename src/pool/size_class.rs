//! Rounds requests to the sizes that blocks come in.

use crate::{HUGE_PAGE, PAGE};

/// The largest standard class. Larger leases round to huge pages and are not cached. Loom
/// pays for each class's lock, so it gets one class.
const LARGEST: usize = if cfg!(gpu_lease_loom) { PAGE } else { 64 << 20 };
const STANDARD: usize = standard_index(LARGEST) + 1;

/// What one lease needs from the pool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Want {
    /// A whole number of pages.
    pub size: usize,
    pub class: Option<usize>,
}

impl Want {
    /// The fewest pages that hold `len`. On overflow it is more than any budget.
    pub fn pages(len: usize) -> Self {
        Self { size: len.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX), class: None }
    }
}

/// The standard classes, eight to a doubling, followed by the user's exact ones.
#[derive(Debug)]
pub(super) struct Classes {
    /// Sorted multiples of a page.
    exact: Box<[usize]>,
}

/// Up to 16 pages each count is a class. Above, the top four bits of the count pick one.
#[inline]
const fn standard_index(len: usize) -> usize {
    let last_page = (len - 1) / PAGE;
    let shift = ((last_page | 8).ilog2() - 3) as usize;
    shift * 8 + (last_page >> shift)
}

const fn standard_size(index: usize) -> usize {
    let shift = (index / 8).saturating_sub(1);
    ((index - shift * 8 + 1) << shift) * PAGE
}

fn standard(len: usize) -> Want {
    if len > LARGEST {
        return Want {
            size: len.checked_next_multiple_of(HUGE_PAGE).unwrap_or(usize::MAX),
            class: None,
        };
    }
    let index = standard_index(len);
    Want { size: standard_size(index), class: Some(index) }
}

impl Classes {
    pub fn new(exact: &[usize]) -> Self {
        let mut exact: Vec<_> =
            exact.iter().filter(|&&len| len > 0).map(|&len| Want::pages(len).size).collect();
        exact.sort_unstable();
        exact.dedup();
        Self { exact: exact.into() }
    }

    pub fn count(&self) -> usize {
        STANDARD + self.exact.len()
    }

    /// The class for `len`, as quickly as possible.
    #[inline]
    pub fn class(&self, len: usize) -> Option<usize> {
        match len {
            1..=LARGEST if self.exact.is_empty() => Some(standard_index(len)),
            0 => None,
            _ => self.want(len).class,
        }
    }

    /// The smallest block for `len`, which is not zero.
    pub fn want(&self, len: usize) -> Want {
        let standard = standard(len);
        let index = self.exact.partition_point(|&size| size < len);
        match self.exact.get(index) {
            Some(&size) if size <= standard.size => Want { size, class: Some(STANDARD + index) },
            _ => standard,
        }
    }

    pub fn size(&self, class: usize) -> usize {
        class.checked_sub(STANDARD).map_or_else(|| standard_size(class), |index| self.exact[index])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_wastes_at_most_a_page_or_an_eighth() {
        let classes = Classes::new(&[]);
        for len in (0..LARGEST / PAGE).flat_map(|page| [page * PAGE + 1, (page + 1) * PAGE]) {
            let want = classes.want(len);
            assert!(want.size >= len && want.size.is_multiple_of(PAGE));
            assert!(want.size - len < PAGE.max(len / 8 + 1), "{len} became {}", want.size);
            assert_eq!(classes.class(len), want.class);
            assert_eq!(classes.size(want.class.unwrap()), want.size);
            assert_eq!(classes.want(want.size), want);
        }
    }

    #[test]
    fn large_leases_round_to_huge_pages() {
        let classes = Classes::new(&[]);
        assert_eq!(classes.want(LARGEST + 1), Want { size: 66 << 20, class: None });
        assert_eq!(classes.want(usize::MAX).size, usize::MAX);
    }

    #[test]
    fn an_exact_class_serves_the_sizes_that_it_fits_best() {
        let classes = Classes::new(&[15_734_784, 100 << 20, 0]);
        assert_eq!(classes.want(15_734_784), Want { size: 15_736_832, class: Some(STANDARD) });
        assert_eq!(classes.want(15 << 20).size, 15 << 20);
        assert_eq!(classes.want(15_736_833).size, 16 << 20);
        assert_eq!(classes.class(100 << 20), Some(STANDARD + 1));
    }
}
