//! Loads and saves safetensors checkpoints, as batches of ranges.
//!
//! ```
//! use gpu_lease::safetensors::{Checkpoint, Dtype, Load, Save};
//! use gpu_lease::{Device, Lease, Pool};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! let bytes = Lease::from(b"abcdefgh".to_vec());
//! Save::new().tensor("weight", Dtype::U8, &[2, 4], &bytes).to(&path)?;
//!
//! let pool = Pool::new(&Device::auto()?)?;
//! let checkpoint = Checkpoint::open(&path)?;
//! assert_eq!(checkpoint.load(&pool)?.tensors[0].data.to_vec()?, b"abcdefgh");
//!
//! // The second of two ranks takes its half of the columns.
//! let half = checkpoint.tensor("weight")?.shard(1, 1, 2)?;
//! let loaded = Load::new([half]).into_pool(&pool)?;
//! assert_eq!(loaded.tensors[0].shape, [2, 2]);
//! assert_eq!(loaded.tensors[0].data.to_vec()?, b"cdgh");
//! # Ok::<(), std::io::Error>(())
//! ```

mod checkpoint;
mod entries;
mod header;
mod index;
mod load;
mod locate;
mod prefetch;
mod progress;
mod save;
mod stored;

use std::path::Path;

pub use ::safetensors::Dtype;
pub use checkpoint::Checkpoint;
pub use load::{Load, Loaded, Tensor};
pub use prefetch::Tensors;
use progress::Progress;
pub use save::Save;
pub use stored::StoredTensor;

use crate::error::Error;

/// The format's limit on a header, in bytes. An index has the same here.
const LARGEST_HEADER: u64 = 100_000_000;

/// Parsers quote the file in their messages, so its control characters are escaped here.
fn bad_checkpoint(path: &Path, reason: impl ToString) -> Error {
    let printable = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
    };
    Error::Checkpoint {
        path: path.into(),
        reason: reason.to_string().chars().map(printable).collect(),
    }
}
