mod input;
mod output;
mod rows;
mod stitch;
fn main() {
    let a: Vec<std::path::PathBuf> = std::env::args().skip(1).map(Into::into).collect();
    let i = input::read(&a[1..]).unwrap();
    output::write_table(&a[0], &i.table).unwrap();
}
