//! Parses the chunks of `select=2:ncpus=4+1:ncpus=1`, `nodes=2:ppn=4` and `-L tasks=2:lprocs=4`.

use crate::{Directive, Word};

/// The names of the per-chunk resources in one directive syntax.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ResourceKeys {
    pub directive: &'static str,
    pub cpus: &'static str,
    pub gpus: &'static str,
    pub memory: Option<&'static str>,
}

pub(crate) const SELECT_KEYS: ResourceKeys =
    ResourceKeys { directive: "select", cpus: "ncpus", gpus: "ngpus", memory: Some("mem") };
pub(crate) const NODES_KEYS: ResourceKeys =
    ResourceKeys { directive: "nodes", cpus: "ppn", gpus: "gpus", memory: None };
const TASKS_KEYS: ResourceKeys = ResourceKeys { directive: "-L", cpus: "lprocs", gpus: "gpus", memory: Some("memory") };

#[derive(Clone, Debug)]
pub struct Chunk {
    pub source: Word,
    /// The chunk count; in `nodes` it may be a hostname.
    pub count: Option<Word>,
    pub fields: Vec<Field>,
    pub(crate) keys: ResourceKeys,
}

/// `key=value`, or a bare property.
#[derive(Clone, Debug)]
pub struct Field {
    pub source: Word,
    pub key: Word,
    pub value: Option<Word>,
}

impl Chunk {
    pub(crate) fn parse_list(directive: &str, value: &Word) -> Vec<Self> {
        let keys = [SELECT_KEYS, NODES_KEYS].into_iter().find(|keys| keys.directive == directive).unwrap_or(TASKS_KEYS);
        let terms = if keys == NODES_KEYS { value.split_once(&['#']).0 } else { value.clone() };
        terms.split(b'+').into_iter().map(|term| Self::parse_term(term, keys)).collect()
    }

    fn parse_term(source: Word, keys: ResourceKeys) -> Self {
        let parse_field = |source: Word| {
            let (key, value) = source.split_once(&['=']);
            Field { source, key, value }
        };
        let mut fields: Vec<Field> = source.split(b':').into_iter().map(parse_field).collect();
        let count = match fields.first() {
            Some(Field { value: None, .. }) => Some(fields.remove(0).key),
            Some(first) if first.key.text == "tasks" => fields.remove(0).value,
            _ => None,
        };
        Self { source, count, fields, keys }
    }

    pub fn get_count(&self) -> u32 {
        self.count.as_ref().and_then(Word::parse_count).unwrap_or(1)
    }

    pub fn get_field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.key.text == key)
    }

    pub fn get_integer(&self, key: &str) -> Option<u32> {
        self.get_field(key)?.value.as_ref()?.parse_count()
    }

    /// Returns whether the chunk has `ppn=all` or `ppn=full`, which some Torque sites' submit filters replace by the
    /// node's CPU count.
    pub(crate) fn requests_all_cpus(&self) -> bool {
        let cpus = self.get_field(NODES_KEYS.cpus).and_then(|field| field.value.as_ref());
        self.keys == NODES_KEYS && cpus.is_some_and(|cpus| matches!(&*cpus.text, "all" | "full"))
    }

    /// Returns the fields that constrain node selection, excluding resource quantities.
    pub(crate) fn list_features(&self) -> impl Iterator<Item = &Field> {
        let ResourceKeys { cpus, gpus, memory, .. } = self.keys;
        let resource_keys = [cpus, gpus, memory.unwrap_or(cpus), "mpiprocs", "ompthreads", "cpp", "vmem"];
        self.fields.iter().filter(move |field| !resource_keys.contains(&&*field.key.text) && !field.key.text.is_empty())
    }
}

pub(crate) fn parse_effective_chunks(directives: &[Directive]) -> Vec<Chunk> {
    let parse_chunks = |keys: ResourceKeys| {
        let matching_directives =
            directives.iter().filter(move |directive| directive.is_effective && directive.name == keys.directive);
        matching_directives
            .filter_map(move |directive| Some(Chunk::parse_list(keys.directive, directive.value.as_ref()?)))
            .flatten()
    };
    let mut chunk_lists =
        [SELECT_KEYS, NODES_KEYS, TASKS_KEYS].into_iter().map(|keys| parse_chunks(keys).collect::<Vec<_>>());
    chunk_lists.find(|chunks| !chunks.is_empty()).unwrap_or_default()
}
