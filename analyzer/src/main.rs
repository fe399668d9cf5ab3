fn main() -> std::process::ExitCode {
    graphwatch_analyzer::cli::main()
}
