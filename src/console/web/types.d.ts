// What the broker's calls take and return, and what a view is given.

type Child = Node | string | null | undefined | false | Child[];

interface Session {
  user: string;
  /** Why this client may not see records or change things. */
  restriction: string | null;
}

interface View {
  root: HTMLElement;
  /** The parts of the path that the route leaves open. */
  names: string[];
  query: URLSearchParams;
  /** Aborted when the user leaves the view. */
  signal: AbortSignal;
  session: Session;
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  sortBy?: (row: Row) => string | number | null;
  className?: string;
}

/** A time, and a value for each series. */
interface Sample {
  at: number;
  values: (number | null)[];
}

interface ClusterNode {
  id: number;
  address: string | null;
  rack: string | null;
  state: string;
  votes: boolean;
  controls: boolean;
  leads: number;
  replicas: number;
  disk_free_bytes: number | null;
  disk_total_bytes: number | null;
  traffic: { produced_bytes: number; fetched_bytes: number } | null;
}

interface Status {
  version: string;
  node: number;
  cluster: string | null;
  ready: boolean;
  verdict: string;
  now_ms: number;
  resident_bytes: number | null;
  bucket: { restore_point_age_ms: number | null } | null;
  topic_count: number;
  partition_count: number;
  group_count: number;
  offline: number;
  under_replicated: number;
  latency: { bounds: number[]; produce: number[]; fsync: number[] };
  nodes: ClusterNode[];
  shards: { id: number; cpu_seconds: number; replicas: number; connections: number; stalls: number }[];
  topics: { name: string; offline: number; under_replicated: number }[];
}

interface TopicRow {
  topic: string;
  partitions: number;
  replicas: number;
  under_replicated: number;
  offline: number;
  internal: boolean;
  size_bytes: number | null;
  offsets: number | null;
}

interface TopicSetting {
  key: string;
  value: string | null;
  own: boolean;
  help: string;
}

interface PartitionRow {
  partition: number;
  leader: number | null;
  replicas: number[];
  isr: number[];
  start: number | null;
  end: number | null;
  size_bytes: number | null;
}

interface Topic {
  summary: TopicRow;
  partitions: PartitionRow[];
  /** Null without the right to read them. */
  settings: TopicSetting[] | null;
  notes: string[];
}

interface Part {
  base64: string;
  size_bytes: number;
  decoded: string | null;
}

interface StoredRecord {
  partition: number;
  offset: number;
  timestamp: number;
  key: Part | null;
  value: Part | null;
  headers: [string, Part | null][];
  is_whole: boolean;
}

interface ScanRange {
  partition: number;
  from: number;
  to: number;
  reached_ms?: number | null;
}

interface RecordPlace {
  topic: string;
  partition: number;
  offset: number;
}

interface GroupSummary {
  group: string;
  state: string;
  protocol_type: string;
  group_protocol: string;
  coordinator: number;
}

type GroupRow = GroupSummary & { lag: number | null };

interface PartitionName {
  topic: string;
  partition: number;
}

interface PartitionLag extends PartitionName {
  committed: number | null;
  end: number | null;
  lag: number | null;
  lag_seconds: number | null;
  member: string | null;
}

interface Member {
  id: string;
  instance: string | null;
  client_id: string;
  host: string;
  assignment: PartitionName[] | null;
}

interface Backlog extends PartitionName {
  in_flight: number;
  waiting: number;
  dead_letters: number;
  problem: string | null;
}

interface Group {
  group: GroupSummary & { members: Member[] };
  partitions: PartitionLag[];
  backlogs: Backlog[];
}

type ResetTarget = string | Record<string, number>;

interface OffsetChange extends PartitionName {
  committed: number | null;
  new: number;
  clamped: "start" | "end" | null;
}

interface SchemaVersion {
  subject: string;
  version: number;
  id: number;
  schemaType?: string;
  schema: string;
  references?: { name: string; subject: string; version: number }[];
}

interface User {
  user: string;
  mechanisms: string[];
}

type Acl = Record<"kind" | "pattern" | "name" | "principal" | "host" | "operation" | "permission", string>;

type Settings = Record<string, string | null>;
type Placed = { partition: number; offset: number };

/** Each call's arguments and its answer. */
interface Calls {
  session: [null, Session];
  topics: [null, TopicRow[]];
  topic: [{ topic: string }, Topic];
  "topic/create": [{ topic: string; partitions: number | null; replicas: number | null; settings: Settings }, null];
  "topic/alter": [{ topic: string; partitions?: number | null; settings?: Settings }, null];
  "topic/delete": [{ topic: string }, null];
  "records/ranges": [
    { topic: string; time: number | null },
    { partition: number; start: number | null; end: number | null }[],
  ];
  "records/scan": [
    { topic: string; ranges: ScanRange[]; is_backwards: boolean; search: string; limit: number },
    { ranges: ScanRange[]; records: StoredRecord[]; bytes: number },
  ];
  record: [RecordPlace, StoredRecord];
  "record/send": [
    {
      topic: string;
      partition: number | null;
      key: string | null;
      value: string | null;
      headers: string[][];
      subject: string | null;
    },
    Placed,
  ];
  "record/resend": [RecordPlace & { to: string }, Placed];
  groups: [null, GroupRow[]];
  group: [{ group: string }, Group];
  "group/preview": [{ group: string; topic: string | null; target: ResetTarget }, OffsetChange[]];
  "group/reset": [{ group: string; changes: OffsetChange[] }, null];
  "group/delete": [{ group: string }, null];
  registry: [{ method: "Get" | "Post" | "Put" | "Delete"; target: string; body?: object }, unknown];
  users: [null, User[]];
  "user/set": [{ user: string; password: string }, null];
  "user/delete": [{ user: string }, null];
  acls: [null, Acl[] | null];
  "acl/create": [Acl[], null];
  "acl/delete": [Acl, null];
}
