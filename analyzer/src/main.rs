/// An analysis makes many small allocations, and is 5% faster than with the C library's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    graphwatch_analyzer::cli::main()
}
