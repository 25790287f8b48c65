//! Lazy restores and the page server. A test that this host cannot run is reported as ignored.

mod firecracker;
mod lazy;
mod page_server;
#[path = "../support/mod.rs"]
mod support;

use libtest_mimic::{Arguments, Trial};
use thawbox::snapshotter::probe;

/// Makes a trial of each named function.
macro_rules! trials {
    ($can_run:expr; $($test:path),+ $(,)?) => {
        [$(Trial::test(stringify!($test), || { $test(); Ok(()) }).with_ignored_flag(!$can_run)),+]
    };
}

fn main() -> std::process::ExitCode {
    let has_userfaultfd = probe::userfaultfd().is_ok();
    let has_both = has_userfaultfd && probe::io_uring().is_ok();
    let mut all = Vec::from(trials!(true;
        lazy::options_that_mean_nothing_are_misuse,
        lazy::a_bad_working_set_is_named,
        lazy::a_cold_start_reads_little_of_the_image,
        lazy::a_flat_copy_is_checked_as_it_comes_from_the_disk,
        lazy::verify_says_what_it_has_mended,
        page_server::the_first_vm_records_and_later_ones_prefetch,
        page_server::a_recording_ends_while_its_vm_runs,
        page_server::many_vms_remove_pages_while_they_fault,
        page_server::huge_pages_and_older_handshakes_work,
        page_server::a_bad_handshake_harms_no_other_vm,
        page_server::a_failed_read_kills_the_vm,
        page_server::vms_outlive_a_server_that_is_stopped,
        page_server::only_a_dead_socket_is_replaced,
        page_server::bad_files_are_named,
    ));
    all.extend(trials!(has_both;
        lazy::a_trace_names_the_owner_of_each_page,
        lazy::a_trace_becomes_a_working_set,
        lazy::a_read_that_fails_in_mid_run_ends_the_sandbox,
        lazy::a_jailed_batch_restores_in_every_mode,
        lazy::auto_is_cold_only_once,
    ));
    all.extend(trials!(has_userfaultfd && firecracker::program().is_some();
        firecracker::a_real_vm_is_restored_twice,
        firecracker::the_benchmark_restores_its_own_guest_and_a_users,
    ));
    libtest_mimic::run(&Arguments::from_args(), all).exit_code()
}
