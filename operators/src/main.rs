//! The `decklog` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Blocks of over 1,024 KiB go back to the system when they are freed. Those of a snapshot would otherwise stay.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 1024);
    decklog::cli::main(decklog_operators::app)
}
