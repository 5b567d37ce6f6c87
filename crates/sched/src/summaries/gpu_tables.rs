//! The tables of GPU load and GPU memory that some sites add to seff's output, with a row for each GPU.

use jobsize_core::Bytes;
use jobsize_core::usage::GpuUsage;

use crate::normalize::MAX_GPU_COUNT;

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Load,
    Memory,
}

#[derive(Default)]
pub struct GpuTables {
    current_table: Option<Table>,
    /// Each GPU's host and ID, with its usage.
    gpus: Vec<(String, GpuUsage)>,
}

impl GpuTables {
    /// Reads a title, or a row of host, GPU ID, mean, standard deviation and maximum.
    pub fn read_line(&mut self, line: &str) {
        let line = line.to_ascii_lowercase();
        let words: Vec<&str> = line.split_whitespace().collect();
        match words[..] {
            ["gpu", "load"] => self.current_table = Some(Table::Load),
            ["gpu", "memory"] => self.current_table = Some(Table::Memory),
            ["gpu", _] => self.current_table = None,
            [host, id, mean, _, max] if id.parse::<u8>().is_ok() => {
                _ = self.read_row(format!("{host} {id}"), mean, max)
            }
            _ => {}
        }
    }

    fn read_row(&mut self, key: String, mean: &str, max: &str) -> Option<()> {
        let parse_number = |text: &str| text.replace(',', ".").parse::<f64>().ok().filter(|value| *value >= 0.0);
        let (table, mean, max) = (self.current_table?, parse_number(mean)?, parse_number(max)?);
        let index = self.gpus.iter().position(|(other, _)| *other == key).unwrap_or(self.gpus.len());
        if index == self.gpus.len() && index < MAX_GPU_COUNT as usize {
            self.gpus.push((key, GpuUsage::default()));
        }
        let gpu = &mut self.gpus.get_mut(index)?.1;
        match table {
            Table::Load => gpu.utilization = Some((mean / 100.0).min(1.0)),
            Table::Memory => gpu.mem_bytes = Some(Bytes::GIB.times(max)),
        }
        Some(())
    }

    pub fn into_usage(self) -> Vec<GpuUsage> {
        self.gpus.into_iter().map(|(_, gpu)| gpu).collect()
    }
}
