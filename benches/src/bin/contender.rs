//! Either contender. It is apart from the harness, whose code would count as resident memory.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    // As in the `decklog` command.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, 1024);
    decklog_benches::contend()
}
