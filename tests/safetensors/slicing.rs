//! Slices on any dimension, against a model that lists every element.

use std::ops::Range;

use gpu_lease::safetensors::{Dtype, Load, StoredTensor};
use safetensors::SafeTensors;
use safetensors::slice::IndexOp;

use crate::model::*;
use crate::support::{Rig, assert_holds, evict, pattern};

/// A slice as the indexes of its elements in the whole tensor.
#[derive(Clone)]
struct Naive {
    shape: Vec<usize>,
    elements: Vec<usize>,
}

impl Naive {
    fn slice(&self, dim: usize, range: Range<usize>, step: usize) -> Self {
        let chosen: Vec<_> = range.step_by(step).collect();
        let inner: usize = self.shape[dim + 1..].iter().product();
        let is_chosen = |at: &usize| chosen.contains(&(at / inner % self.shape[dim]));
        let elements = (0..self.elements.len()).filter(is_chosen).map(|at| self.elements[at]);
        let mut shape = self.shape.clone();
        shape[dim] = chosen.len();
        Self { shape, elements: elements.collect() }
    }

    /// `None` if it takes only a part of some byte.
    fn bytes(&self, bits: usize, whole: &[u8]) -> Option<Vec<u8>> {
        let run = |run: &[usize]| {
            let (start, len) = (run[0] * bits, run.len() * bits);
            (start | len).is_multiple_of(8).then(|| &whole[start / 8..][..len / 8])
        };
        let runs: Option<Vec<_>> = self.elements.chunk_by(|a, b| a + 1 == *b).map(run).collect();
        runs.map(|runs| runs.concat())
    }
}

#[track_caller]
fn assert_slices(rig: &Rig, slices: Vec<(StoredTensor, Vec<u8>)>) {
    let load = Load::new(slices.iter().map(|(slice, _)| slice.clone()));
    for (tensor, (slice, bytes)) in load.into_pool(&rig.pool()).unwrap().tensors.iter().zip(slices)
    {
        assert_eq!((&tensor.shape[..], tensor.data.as_ptr() as usize % 256), (slice.shape(), 0));
        assert_holds(&tensor.data, &bytes);
    }
}

#[test]
fn random_slices_of_slices_match_the_naive_model() {
    let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
    for rig in Rig::each() {
        for _ in 0..150 {
            let dtypes = [Dtype::F4, Dtype::F6_E2M3, Dtype::U8, Dtype::BF16, Dtype::F64];
            let dtype = random.choice(dtypes).unwrap();
            let mut shape: Vec<_> = (0..random.usize(1..=4)).map(|_| random.usize(1..7)).collect();
            *random.choice(&mut shape).unwrap() *= 4;
            let model = Model::default().tensor("t", dtype, &shape).data_at(random.usize(..5000));
            let stored = model.open(&rig).tensors()[0].clone();
            let data = pattern(0, stored.len());
            let whole = Naive { elements: (0..shape.iter().product()).collect(), shape };

            let mut known = vec![(stored, whole)];
            for _ in 0..12 {
                let (stored, naive) = random.choice(&known).unwrap();
                let dim = random.usize(..naive.shape.len());
                let end = naive.shape[dim] - random.usize(..=naive.shape[dim] / 2);
                let range = random.usize(..=end * 2 / 3)..end;
                let step = random.choice([1, 1, 1, 2, 3, usize::MAX]).unwrap();
                let naive = naive.slice(dim, range.clone(), step);
                let slice = stored.slice_by(dim, range, step);
                assert_eq!(slice.is_ok(), naive.bytes(dtype.bitsize(), &data).is_some());
                refused += usize::from(slice.is_err());
                known.extend(slice.map(|slice| (slice, naive)));
            }
            let expect = |(stored, naive): (StoredTensor, Naive)| {
                assert_eq!(stored.shape(), naive.shape);
                (stored, naive.bytes(dtype.bitsize(), &data).unwrap())
            };
            assert_slices(&rig, known.into_iter().map(expect).collect());
        }
    }
    assert!(refused > 100);
}

#[test]
fn large_slices_match_the_reference_cached_or_not() {
    let model = Model::default().tensor("pad", Dtype::U8, &[3]);
    let model = model.tensor("t", Dtype::F16, &[6, 40, 20_000]);
    let file = model.bytes();
    let reference = SafeTensors::deserialize(&file).unwrap().tensor("t").unwrap();
    let cuts = [(0, 1..4), (1, 7..30), (1, 39..40), (2, 5..6), (2, 100..700), (2, 1..19_000)];
    for rig in Rig::each() {
        let checkpoint = model.open(&rig);
        let slices = cuts.clone().map(|(dim, range)| {
            let mut ranges = [0..6, 0..40, 0..20_000];
            ranges[dim] = range.clone();
            let runs: Vec<_> = reference.slice(<(_, _, _)>::from(ranges)).unwrap().collect();
            (checkpoint.tensor("t").unwrap().slice(dim, range).unwrap(), runs.concat())
        });
        assert_slices(&rig, slices.to_vec());
        evict(checkpoint.files()[0].path(), 0);
        assert_slices(&rig, slices.to_vec());
    }
}

#[test]
fn ranks_share_a_dimension_with_the_first_taking_the_remainder() {
    for rig in Rig::each() {
        let stored = Model::of_sizes([10]).open(&rig).tensors()[0].clone();
        let shares = [(0, 3), (3, 3), (6, 2), (8, 2)].into_iter().enumerate();
        let share = |(rank, (at, len))| (stored.shard(0, rank, 4).unwrap(), pattern(at, len));
        assert_slices(&rig, shares.map(share).collect());
        assert!(stored.shard(0, 11, 12).unwrap().is_empty());
    }
}

#[test]
fn four_bit_elements_are_counted_singly_and_cut_in_pairs() {
    for rig in Rig::each() {
        let stored =
            Model::default().tensor("t", Dtype::F4, &[2, 8]).open(&rig).tensors()[0].clone();
        assert_eq!((stored.shape(), stored.len()), (&[2, 8][..], 8));
        let right = stored.slice(1, 4..8).unwrap();
        assert_eq!((right.shape(), right.len()), (&[2, 4][..], 4));
        assert_slices(&rig, vec![(right, [pattern(2, 2), pattern(6, 2)].concat())]);
        assert_says(stored.slice(1, 1..4).unwrap_err(), &["\"t\"", "1..4", "split a byte"]);
    }
}

#[test]
fn slices_outside_a_tensor_are_refused() {
    let rig = Rig::host();
    let model = Model::default().tensor("matrix", Dtype::U8, &[2, 3]);
    let checkpoint = model.tensor("scalar", Dtype::U8, &[]).open(&rig);
    let [matrix, scalar] = checkpoint.tensors() else { panic!() };
    for (result, phrase) in [
        (matrix.slice(2, 0..1), "no dimension 2"),
        (scalar.slice(0, 0..1), "no dimension 0"),
        (matrix.slice(1, 0..4), "0..4"),
        (matrix.slice(1, Range { start: 2, end: 1 }), "2..1"),
        (matrix.slice_by(1, 0..3, 0), "steps of 0"),
        (matrix.shard(0, 2, 2), "rank 2 of 2"),
        (matrix.shard(0, 0, 0), "rank 0 of 0"),
    ] {
        assert_says(result.unwrap_err(), &[phrase]);
    }
}
