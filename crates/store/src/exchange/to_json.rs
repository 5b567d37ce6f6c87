//! The job fields that the JSON export adds to those of `report`.

use jobsize_core::Job;
use jobsize_core::columns::serialize_extra_columns;
use serde::ser::{Serialize, SerializeMap, Serializer};

/// Serializes as a map of the non-null values that `report` omits.
pub struct JsonExtras<'a>(pub &'a Job);

impl Serialize for JsonExtras<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        serialize_extra_columns(&mut map, self.0, |column| !column.fits_report())?;
        if let Some(series) = &self.0.series {
            map.serialize_entry("series", series)?;
        }
        map.end()
    }
}
