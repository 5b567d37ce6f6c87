// Types of the JSON that ../src serializes, and of its unpacked form.

type ChildContent = Node | string | null | undefined | false | ChildContent[];
type Attributes = Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>;
type UtilizationBand = "red" | "yellow" | "orange" | "green" | "exceeded" | null;
type Resource = "time" | "cpu" | "memory" | "gpu";
type NullableNumber = number | null;

interface PageData { site: string; made: number; jobs?: PackedJobs; audit?: Audit; study?: Study }
interface Finding { rule: string; severity: "error" | "warning" | "note"; message: string; help?: string }

interface PackedJobs {
  rows: PackedRow[]; rules: string[]; arrays: string[]; workloads: WorkloadRow[]; workflow: Workflow | null;
  leftOut: number; stale: boolean; details: { first: number; packed: string }[];
}
type PackedRow = [
  string[], [string, NullableNumber, NullableNumber, NullableNumber], NullableNumber[], [string, UtilizationBand][],
  ResourceHours[], [number[], NullableNumber, NullableNumber[]], string?,
];
/** Allocated hours, measured hours, and the unused part of the measured hours. */
type ResourceHours = [number, number, number];
interface JobRow {
  detailIndex: number; key: string; id: string; name: string; user: string; queue: string; state: string;
  /** `time` is `startTime`, or the submit time of a job that has none. */
  startTime: NullableNumber; time: NullableNumber; elapsed: NullableNumber;
  cpus: NullableNumber; memory: NullableNumber; gpus: NullableNumber; timeLimit: NullableNumber;
  peakMemory: NullableNumber; inputSize: NullableNumber; utilizations: [string, UtilizationBand][];
  hours: ResourceHours[]; finding: string; waitReason: string; identifiers: string[]; searchFields: string[];
  arrayIndex: NullableNumber; workloadIndex: NullableNumber;
}
interface JobArray { detailIndex: number; key: string; id: string; tasks: JobRow[] }
interface WorkloadRow { name: string; user: string; now: AuditMetrics | null; patterns: string[] }
interface Workload extends WorkloadRow { detailIndex: number; key: string; jobs: JobRow[] }
/** `PackedJobs` with its rows unpacked into objects. */
interface JobCatalog extends Omit<PackedJobs, "rows" | "arrays" | "workloads"> {
  rows: JobRow[]; arrays: JobArray[]; workloads: Workload[]; identifiers: Set<string>;
}

interface Gauge {
  label: string; text: string; detail: string; share: { value: number } | null; rating: UtilizationBand;
  target: NullableNumber;
}
interface AdviceLine {
  resource: "time" | "nodes" | "gpus" | "cpus" | "memory"; part: NullableNumber; asked: string; used: string | null;
  verdict: "keep" | "lower" | "raise" | "state"; next: string; reason: string;
}
interface RequestChange { lines: AdviceLine[]; directives: string[]; note: string | null; basis: string }
interface NextRequest extends RequestChange { findings: Finding[] }
/** Start and end in seconds, then the min, mean and max of the samples in that interval. */
type Bucket = [number, number, number, number, number];
interface Track {
  metric: string; gpu: NullableNumber; label: string; limit: NullableNumber; figures: string[]; points: Bucket[];
}
interface RecordedNode { host: string; started: number; duration: number; gpus: string[]; tracks: Track[] }
interface Command { line: NullableNumber; program: string; period: [number, number] | null; figures: (string | null)[] }
interface Recording { nodes: RecordedNode[]; moreNodes: number; commands: Command[] }
interface JobDetail {
  account: string; hosts: string; waited: string | null; exit: NullableNumber; owner: "job" | "array" | "workflow";
  request: [string, string][]; gauges: Gauge[]; findings: Finding[]; next: NextRequest | null;
  recorded: Recording | null; hasRecording: boolean; gpuDiagnosis: Finding | null;
}
interface Distribution {
  resource: Resource; count: number; median: number; max: number; limit: NullableNumber; histogram: number[];
  figures: (string | null)[];
}
interface ArrayDetail {
  request: [string, string][]; distributions: Distribution[]; findings: Finding[]; next: NextRequest | null;
  outliers: { id: string; resource: Resource; value: number; times_median: number }[];
  shared: { tasks: number; example: string; finding: Finding }[];
  split: (RequestChange & { outliers: string }) | null; hidden: number;
}
interface WorkloadDetail { issues: string[]; job: string | null; next: NextRequest | null }

/** Requested, used and advised. */
interface StepResource { amounts: NullableNumber[]; texts: (string | null)[]; reason: string }
interface Step { name: string; tasks: number; saved: NullableNumber; resources: StepResource[] }
interface Workflow {
  engine: "nextflow" | "snakemake"; heading: string; saving: string | null; steps: Step[]; findings: Finding[];
  config: string | null;
}

interface AuditMetrics {
  jobs: number; measures: ([number, NullableNumber] | null)[]; share: NullableNumber; weight: number;
}
interface AuditEntry { name: string; now: AuditMetrics; before?: AuditMetrics | null; patterns: string[] }
interface AuditWorkload extends AuditEntry {
  user: string; account: string; queue: string; issues: string[]; next: RequestChange | null;
}
interface Audit {
  period: { since: number; until: number } | null; billingUnit: string; approximate: boolean; total: AuditEntry;
  users: AuditEntry[]; accounts: AuditEntry[]; queues: AuditEntry[]; workloads: AuditWorkload[];
  patterns: [string, string, number, number][];
}

interface StudyPoint {
  value: number | string; runs: number; seconds: NullableNumber; speedup: number; efficiency: number; cost: number;
  mem_bytes: NullableNumber;
}
interface Estimate { value: number; low: number; high: number }
interface Prediction { value: number; seconds: number; low: number; high: number; mem_bytes: Estimate | null }
interface Study {
  name: string; axisName: string; kind: "count" | "size" | "choice"; conclusion: string[]; points: StudyPoint[];
  recommended: number | string | null; predicted: Prediction | null; target: number; directives: string[];
  titles: string[]; cells: (string | null)[][]; findings: Finding[];
}

// Types internal to the scripts.

interface Column<T> {
  title: string; cell: (item: T) => ChildContent;
  /** Returns the sort key of `item`. Numeric keys sort in descending order by default. */
  sortKey?: (item: T) => number | string | null;
  /**
   * CSS classes: `number` aligns right; `wide`, `wider` or `widest` hides the column below a screen width; `labelled`
   * shows its title beside each cell on a phone.
   */
  className?: string;
}
interface Unit { format: (value: number) => string; roundStep: (minStep: number) => number }
interface Axis {
  from: number; to: number; ticks: number[]; format: (value: number) => string; transform?: (value: number) => number;
}
interface PlotArea {
  x: (value: number) => number; y: (value: number) => number; invertX: (pixel: number) => number;
  left: number; right: number; top: number; bottom: number; grid: SVGElement[];
}
interface Page { title: string; content: ChildContent }
