//! One suite, run on every back end and route.
//!
//! The instances on a real GPU are ignored unless asked for: `--ignored gpu::` runs those that any
//! GPU can, and `--ignored gpu_direct::` those that need hipFile or cuFile.
#![allow(clippy::unwrap_used, reason = "a failure here fails the test")]

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod budget;
mod errors;
mod foreign;
mod large;
mod leases;
mod model;
mod pool;
mod reads;
mod seeded;
mod streams;
mod transfers;
mod writes;

use gpu_lease::device::Vendor;
use gpu_lease::{Memory, Routing};
use support::Rig;

/// Makes a module with a test for each function below. One that is left out is dead code.
macro_rules! suite {
    ($name:ident, $rig:expr $(, $ignore:meta)?) => {
        suite! { @modules $name, $rig, [$($ignore)?],
            pool: [
                leases_are_exact_aligned_and_disjoint,
                an_empty_lease_takes_no_memory,
                a_dropped_block_is_reused_and_can_be_zeroed,
                rounding_wastes_at_most_a_page_or_an_eighth,
                an_exact_class_is_not_rounded,
                reserved_room_is_leased_without_growth,
                trim_frees_idle_segments_only,
                a_lease_outlives_its_pool,
                without_pooling_each_lease_is_allocated_and_freed,
                packed_leases_share_blocks_and_waste_little,
                only_host_memory_can_be_borrowed_as_a_slice,
                threads_never_share_a_block,
            ]
            budget: [
                a_fresh_pool_hands_out_its_whole_budget,
                the_whole_budget_is_there_after_any_churn,
                blocks_cached_by_another_thread_cause_no_refusal,
                a_refusal_gives_the_figures,
                a_timed_lease_waits_for_another_holder,
                many_leases_come_all_or_not_at_all,
                many_leases_can_be_awaited,
                async_leases_are_served_in_order_of_arrival,
                a_dropped_async_lease_leaves_the_line,
            ]
            leases: [
                a_block_returns_after_its_last_piece,
                views_nest_and_keep_their_block,
                sub_ranges_change_only_their_own_bytes,
                sub_ranges_are_checked_against_their_parent,
                copies_reach_every_kind_of_memory_and_come_back,
                a_copy_needs_equal_lengths,
            ]
            foreign: [
                out_of_memory_frees_idle_segments_and_asks_for_less,
                pinned_memory_takes_flags,
                foreign_memory_is_read_and_written_at_any_address,
                a_foreign_owner_outlives_the_last_piece_and_its_gpu_work,
                buffers_and_vectors_become_leases,
                a_null_or_overflowing_range_is_refused,
            ]
            streams: [
                a_block_is_pending_until_every_stream_has_passed,
                an_async_lease_wakes_when_the_gpu_finishes,
                leases_released_together_share_an_event,
                an_object_is_held_until_its_event,
                host_access_waits_for_queued_work,
                reads_and_writes_follow_the_work_on_their_lease,
                a_background_write_follows_the_work_on_its_lease,
                a_batch_starts_after_its_event,
                a_stream_waits_for_a_read_while_the_host_goes_on,
                default_and_borrowed_streams_order_work_too,
            ]
            reads: [
                cached_bytes_are_exact,
                uncached_bytes_are_exact,
                half_cached_bytes_are_exact,
                uncached_bytes_are_exact_without_io_uring,
                one_thread_and_the_least_staging_suffice,
                the_position_moves_only_on_success,
                threads_share_a_file,
                a_file_is_still_read_after_its_path_is_replaced,
                the_report_gives_the_route_and_why,
                only_uncached_bytes_bypass_the_page_cache,
            ]
            writes: [
                a_cached_file_changes_only_in_the_range,
                an_uncached_file_changes_only_in_the_range_without_io_uring,
                a_write_past_the_end_leaves_a_hole_and_no_padding,
                plain_bytes_and_lengths_need_no_lease,
                an_atomic_file_appears_whole_at_its_commit,
                a_replacement_keeps_the_permissions_and_spares_a_links_target,
                an_atomic_file_replaces_a_dangling_link,
                an_atomic_file_that_is_dropped_leaves_no_trace,
            ]
            batches: [
                a_batch_spans_files_and_kinds_of_memory,
                strided_ranges_are_gathered,
                strided_writes_interleave_and_leave_their_gaps,
                small_ranges_share_few_copies,
                a_packed_copy_spares_the_leases_in_between,
                each_item_has_a_result_of_its_own,
                overlapping_destinations_refuse_the_whole_batch,
            ]
            transfers: [
                a_transfer_is_awaited_on_any_thread,
                many_transfers_run_without_being_polled,
                a_failed_transfer_gives_its_memory_back,
                cancelling_ends_the_step_in_flight_and_skips_the_rest,
                a_transfer_behind_the_gpu_is_cancelled_at_once,
                a_dropped_write_finishes_and_returns_its_block,
            ]
            errors: [
                a_missing_file_or_a_folder_is_named,
                a_range_past_the_end_says_how_far_it_got,
                overflowing_sizes_and_offsets_are_refused,
                a_size_that_no_machine_has_is_out_of_memory,
                a_read_only_file_refuses_writes,
                only_device_memory_is_tied_to_its_device,
            ]
            model: [
                random_batches_match_a_byte_array,
            ]
        }
    };
    (@modules $name:ident, $rig:expr, $ignore:tt, $($module:ident: $tests:tt)*) => {
        mod $name {
            fn rig() -> crate::Rig {
                use crate::*;
                $rig
            }
            $(suite! { @tests $module, $ignore, $tests })*
        }
    };
    (@tests $module:ident, $ignore:tt, [$($test:ident,)*]) => {
        mod $module {
            $(suite! { @test $module, $ignore, $test })*
        }
    };
    (@test $module:ident, [$($ignore:meta)?], $test:ident) => {
        #[test]
        $(#[$ignore])?
        fn $test() {
            crate::$module::$test(&super::rig());
        }
    };
}

/// The instances that need no storage library.
macro_rules! routes {
    ($rig:expr $(, $ignore:meta)?) => {
        suite!(auto, $rig $(, $ignore)?);
        suite!(staged, $rig.with_routing(Routing::Staged) $(, $ignore)?);
        suite!(pinned, $rig.with_memory(Memory::Pinned) $(, $ignore)?);
    };
}

suite!(host, Rig::host());

mod hip {
    routes!(Rig::simulated(Vendor::Amd));
    suite!(direct, Rig::simulated(Vendor::Amd).with_routing(Routing::Direct));
}

mod cuda {
    routes!(Rig::simulated(Vendor::Nvidia));
    suite!(direct, Rig::simulated(Vendor::Nvidia).with_routing(Routing::Direct));
}

mod gpu {
    routes!(Rig::gpu(), ignore = "needs a GPU");
}

suite!(
    gpu_direct,
    Rig::gpu().with_routing(Routing::Direct),
    ignore = "needs a GPU with hipFile or cuFile"
);
