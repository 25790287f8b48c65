//! Tests of the public API. One that needs a feature which this host denies is reported as ignored.

mod damage;
mod denied;
mod fixture;
mod lazy;
mod restore;
mod stored;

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
    for unavailable in [probe::userfaultfd(), probe::io_uring()].into_iter().filter_map(Result::err)
    {
        eprintln!("ignoring some tests because {unavailable}");
    }

    let mut all = Vec::from(trials!(plain:
        stored::the_golden_file_is_what_version_1_writes,
        stored::zero_pages_take_no_room,
        stored::the_working_set_is_packed_first,
        stored::bad_arguments_leave_the_old_snapshot,
        stored::the_flat_copy_is_remade_when_wrong,
        stored::verify_removes_a_flat_copy_that_rotted,
        restore::auto_maps_a_flat_copy_and_copies_its_busy_blocks,
        restore::a_flat_copy_outlives_its_folder,
        restore::recording_finds_the_touched_pages,
        damage::every_truncation_is_named,
        damage::every_flipped_byte_is_found,
        damage::other_files_and_newer_versions_are_named,
    ));
    all.extend(trials!(by_mode Mode::ALL;
        stored::the_golden_file_restores,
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
        lazy::threads_can_fault_on_the_same_pages,
    ));
    all.extend(trials!(by_mode [Mode::Uffd];
        lazy::each_page_faults_once,
        lazy::recording_keeps_first_touch_order,
    ));
    all.extend(trials!(by_mode [Mode::Prefetch];
        lazy::the_working_set_never_faults,
        lazy::auto_prefetches_without_a_flat_copy,
    ));
    all.extend(denied::trials());
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}
