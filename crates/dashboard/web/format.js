// Formats numbers for axes and tables to match the terminal output, and rounds tick intervals.

export const UNKNOWN = "–";
export const HOUR = 3600;
export const DAY = 24 * HOUR;

/** @param {number} value */
export const formatInteger = (value) => Math.round(value).toLocaleString("en-US");

/** @param {number} count @param {string} noun */
export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {number} fraction */
export const formatPercent = (fraction) =>
  (fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(fraction * 100)}%`);

/** @param {NullableNumber | undefined} value @param {(value: number) => string} format */
export const formatOptional = (value, format) => (typeof value === "number" ? format(value) : UNKNOWN);

/** @param {number} value */
export function formatDecimal(value) {
  if (value <= 0) return "0";
  if (value < 0.005) return "<0.01";
  return value < 0.995 ? value.toFixed(2) : value < 99.95 ? value.toFixed(1) : formatInteger(value);
}

/** @param {number} value */
export function formatBytes(value) {
  const exponent = Math.min(5, Math.floor(Math.log2(Math.max(1, value)) / 10));
  const scaled = value / 1024 ** exponent;
  const decimalCount = (exponent >= 3 && scaled < 100) || scaled < 10 ? 1 : 0;
  return `${Number(scaled.toFixed(decimalCount))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][exponent]}`;
}

/** @param {number} seconds */
export function formatDuration(seconds) {
  if (seconds < 59.995) return `${Number(seconds.toFixed(2))} s`;
  const totalSeconds = Math.round(seconds);
  /** @type {(majorSeconds: number, majorUnit: string, minorSeconds: number, minorUnit: string) => string} */
  const formatUnitPair = (majorSeconds, majorUnit, minorSeconds, minorUnit) => {
    const minorCount = Math.floor((totalSeconds % majorSeconds) / minorSeconds);
    return `${Math.floor(totalSeconds / majorSeconds)} ${majorUnit}${minorCount ? ` ${minorCount} ${minorUnit}` : ""}`;
  };
  if (totalSeconds < 600) return formatUnitPair(60, "min", 1, "s");
  if (totalSeconds < HOUR) return `${Math.floor(totalSeconds / 60)} min`;
  return totalSeconds < 2 * DAY ? formatUnitPair(HOUR, "h", 60, "min") : formatUnitPair(DAY, "d", HOUR, "h");
}

/** Formats `seconds` as [h:]mm:ss. @param {number} seconds */
export function formatElapsed(seconds) {
  const tenths = Math.round(seconds * 10);
  const [hours, minutes, remainingSeconds] = [
    Math.floor(tenths / 36000), Math.floor(tenths / 600) % 60, (tenths % 600) / 10,
  ];
  const padWithZero = (/** @type {number} */ value) => (value < 10 ? `0${value}` : String(value));
  return `${hours ? `${hours}:${padWithZero(minutes)}` : minutes}:${padWithZero(remainingSeconds)}`;
}

/** Returns the local UTC offset at `timestamp`, in seconds. @param {number} timestamp */
export const getUtcOffset = (timestamp) => -60 * new Date(timestamp * 1000).getTimezoneOffset();

/** Formats `timestamp` as "2027-03-01 14:05" in the local time zone. @param {number} timestamp */
export function formatTimestamp(timestamp) {
  const localIsoTime = new Date((timestamp + getUtcOffset(timestamp)) * 1000).toJSON();
  return localIsoTime ? localIsoTime.slice(0, 16).replace("T", " ") : UNKNOWN;
}

/** Rounds `minStep` up to 1, 2 or 5 times a power of ten. @param {number} minStep */
function roundDecimalStep(minStep) {
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  return magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= minStep) ?? 10);
}

const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, HOUR, 2 * HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR];

/** @param {number} minStep */
function roundTimeStep(minStep) {
  if (minStep < 0.5) return roundDecimalStep(Math.max(minStep, 0.1));
  return TIME_STEPS.find((step) => step >= minStep) ?? DAY * Math.max(1, roundDecimalStep(minStep / DAY));
}

const compactFormatter = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
/** @param {number} minStep */
const roundBinaryStep = (minStep) => 2 ** Math.max(0, Math.ceil(Math.log2(minStep)));

/** @satisfies {Record<string, Unit>} */
export const UNITS = {
  compact: { format: (value) => compactFormatter.format(value), roundStep: roundDecimalStep },
  cores: {
    format: (value) => String(Number(value.toFixed(2))),
    roundStep: (minStep) => roundDecimalStep(Math.max(minStep, 0.01)),
  },
  count: {
    format: (value) => String(Number(value.toFixed(1))), roundStep: (minStep) => roundDecimalStep(Math.max(minStep, 1)),
  },
  bytes: { format: formatBytes, roundStep: roundBinaryStep },
  rate: { format: (value) => `${formatBytes(value)}/s`, roundStep: roundBinaryStep },
  fraction: {
    format: formatPercent,
    roundStep: (minStep) => (minStep === 0.25 ? minStep : roundDecimalStep(Math.max(minStep, 0.01))),
  },
  watts: { format: (value) => `${Math.round(value)} W`, roundStep: roundDecimalStep },
  time: { format: formatDuration, roundStep: roundTimeStep },
  elapsed: { format: formatElapsed, roundStep: roundTimeStep },
};
