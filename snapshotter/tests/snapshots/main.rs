//! Tests of the public API. One that needs a feature which this host denies is reported as ignored.

mod chains;
mod crash;
mod damage;
mod denied;
mod fixture;
mod forged;
mod golden;
mod layers;
mod lazy;
mod overlays;
mod restore;
mod sharing;
mod stored;
mod tidying;

use libtest_mimic::{Arguments, Trial};
use thawbox_snapshotter::{Mode, probe};

/// Makes a trial of each named function: `plain` ones once, `by_mode` ones for each listed mode.
macro_rules! trials {
    (plain: $($test:path),+ $(,)?) => {
        [$(Trial::test(stringify!($test), || { $test(); Ok(()) })),+]
    };
    (by_mode $modes:expr; $($test:path),+ $(,)?) => {
        $modes.iter().flat_map(|&mode| [$(
            Trial::test(format!("{}::{mode}", stringify!($test)), move || { $test(mode); Ok(()) })
                .with_ignored_flag(!can_run(mode))
        ),+])
    };
}

fn can_run(mode: Mode) -> bool {
    match mode {
        Mode::Uffd => probe::userfaultfd().is_ok(),
        Mode::Prefetch => probe::userfaultfd().is_ok() && probe::io_uring().is_ok(),
        _ => true,
    }
}

fn main() -> std::process::ExitCode {
    denied::run_if_child();
    crash::run_if_child();
    for unavailable in [probe::userfaultfd(), probe::io_uring()].into_iter().filter_map(Result::err)
    {
        eprintln!("ignoring some tests because {unavailable}");
    }

    let mut all = Vec::from(trials!(plain:
        stored::zero_pages_take_no_room,
        stored::the_working_set_is_packed_first,
        stored::bad_arguments_leave_the_old_snapshot,
        stored::a_cold_mapping_leaves_the_flat_copy_in_as_many_huge_pages,
        stored::the_flat_copy_is_remade_when_wrong,
        stored::verify_removes_a_flat_copy_that_rotted,
        restore::auto_maps_a_flat_copy_and_copies_its_busy_blocks,
        restore::recycled_pages_keep_nothing_of_their_last_use,
        restore::a_flat_copy_outlives_its_folder,
        restore::recording_finds_the_touched_pages,
        damage::every_truncation_is_named,
        damage::every_flipped_byte_is_found,
        damage::other_files_and_newer_versions_are_named,
    ));
    all.extend(trials!(by_mode Mode::ALL;
        restore::random_memory_reads_back,
        restore::restores_are_isolated,
        restore::concurrent_restores_agree,
        restore::memory_outlives_its_snapshot_and_file,
        restore::the_kernel_can_touch_it_first,
        damage::a_damaged_working_set_is_an_error,
        damage::truncation_after_opening_is_an_error,
    ));
    all.extend(trials!(by_mode [Mode::Uffd, Mode::Prefetch];
        lazy::a_failed_read_poisons_the_page,
        lazy::a_discarded_page_comes_back,
        lazy::threads_can_fault_on_the_same_pages,
    ));
    all.extend(trials!(by_mode [Mode::Uffd];
        lazy::a_policy_that_panics_fails_only_its_restore,
        lazy::each_page_faults_once,
        lazy::recording_keeps_first_touch_order,
    ));
    all.extend(trials!(by_mode [Mode::Prefetch];
        lazy::the_working_set_never_faults,
        lazy::faults_race_the_prefetch,
        lazy::a_prefetch_never_undoes_a_write,
        lazy::a_failed_prefetch_leaves_nobody_waiting,
        lazy::a_policy_gets_exactly_its_pages,
        lazy::auto_prefetches_without_a_flat_copy,
    ));
    all.extend(denied::trials());
    all.extend(crash::trials());
    all.extend(trials!(plain:
        golden::version_1_still_writes_them,
        layers::a_layer_stores_only_what_changed,
        layers::a_working_set_is_copied_only_when_given,
        layers::auto_copies_ahead_only_what_a_run_writes,
        layers::repacking_keeps_the_memory_and_needs_no_more_files,
        layers::a_long_line_of_layers_needs_few_files,
        layers::auto_maps_the_flat_copy_of_a_base,
        layers::a_compressed_snapshot_leaves_no_flat_copy,
        layers::its_files_are_a_whole_snapshot,
        layers::bad_drafts_are_refused,
        overlays::the_fiftieth_layer_costs_what_the_first_does,
        overlays::an_equal_page_does_not_cut_a_long_run,
        overlays::writes_stay_in_their_restore,
        overlays::a_layer_that_was_written_to_or_comes_from_the_disk_is_checked,
        overlays::given_pages_are_asked_for_in_batches,
        sharing::equal_pages_are_stored_once,
        sharing::donors_give_pages_from_any_address,
        sharing::a_donor_that_saves_little_is_not_kept_alive,
        sharing::a_donor_is_linked_and_never_copied,
        sharing::a_damaged_donor_does_no_harm,
        damage::every_flipped_byte_of_a_compressed_layer_is_found,
        damage::a_missing_or_wrong_layer_is_named,
        forged::a_file_made_from_the_specification_is_read,
        forged::contradictions_are_named,
        tidying::only_what_nothing_needs_is_removed,
        tidying::an_unreadable_snapshot_keeps_every_layer,
        tidying::writers_and_readers_are_not_disturbed,
    ));
    all.extend(trials!(by_mode Mode::ALL;
        golden::they_restore,
        chains::random_chains_read_back,
        layers::a_layer_outlives_its_parents_folder,
        layers::maybe_changed_finds_every_write,
        damage::damage_to_a_parent_is_an_error,
        forged::a_decompression_bomb_is_an_error,
    ));
    all.extend(trials!(by_mode [Mode::Auto, Mode::Uffd, Mode::Prefetch];
        damage::untouched_memory_is_never_looked_up,
    ));
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}
