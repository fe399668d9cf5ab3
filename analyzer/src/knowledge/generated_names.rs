//! Names in Python stacks that tools make up, and that differ from run to run or when lines move.

/// torch.compile continues a function after a graph break in `torch_dynamo_resume_in_FUNCTION_at_LINE`.
const RESUMED_FUNCTION: &str = "torch_dynamo_resume_in_";

/// The function as its author named it.
pub fn stable_function(mut function: &str) -> &str {
    while let Some((resumed, _line)) = function.strip_prefix(RESUMED_FUNCTION).and_then(|it| it.rsplit_once("_at_")) {
        function = resumed;
    }
    function
}

/// A file's name without its folders. Empty for a file that is named anew in each run.
pub fn stable_file_name(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or(path);
    let is_prompt = name.starts_with("<ipython-input-") || name.starts_with("<python-input-");
    // Jupyter keeps each cell in a file such as /tmp/ipykernel_41/2816733.py.
    let is_notebook_cell = path.contains("/ipykernel_");
    // The tempfile module's "tmp" and eight random characters.
    let is_temporary = name.strip_suffix(".py").is_some_and(|stem| stem.starts_with("tmp") && stem.len() == 11);
    if is_prompt || is_notebook_cell || is_temporary { "" } else { name }
}
