//! Either contender. It is apart from the harness, whose code would count as resident memory.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<()> {
    decklog_benches::contend()
}
