//! Lays many sizes out in few blocks, with almost no rounding.

/// Every packed lease starts at a multiple of this, which any kernel can use.
pub(super) const ALIGNMENT: usize = 256;
/// From this size on a lease has pages of its own, and a shared block is full. Rounding to pages
/// then costs under 2%, and one small lease that is kept holds little memory with it.
const LARGE: usize = 256 << 10;

/// One block, and the leases in it by their index.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Group {
    pub len: usize,
    pub members: Vec<usize>,
}

/// The bytes from one packed lease to the next.
pub(crate) fn stride(len: usize) -> usize {
    len.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX)
}

/// Empty leases are in no group.
pub(super) fn pack(sizes: &[usize]) -> Vec<Group> {
    let mut groups = Vec::new();
    let mut open = Group::default();
    for (index, &len) in sizes.iter().enumerate().filter(|(_, len)| **len > 0) {
        if len >= LARGE {
            groups.push(Group { len: stride(len), members: vec![index] });
            continue;
        }
        open.len += stride(len);
        open.members.push(index);
        if open.len >= LARGE {
            groups.push(std::mem::take(&mut open));
        }
    }
    groups.extend((open.len > 0).then_some(open));
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_sizes_share_a_block_across_large_ones() {
        let groups = pack(&[3, LARGE + 1, 0, 257]);
        assert_eq!(
            groups,
            [Group { len: LARGE + 256, members: vec![1] }, Group { len: 768, members: vec![0, 3] }]
        );
    }
}
