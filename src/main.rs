fn main() -> std::process::ExitCode {
    contain_tests::main()
}
