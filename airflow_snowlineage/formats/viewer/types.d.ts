// The shapes that the viewer's modules pass to each other. Only the type checker reads this file.

/** A reply of the server, or a part of one. docs/questions.md describes each. */
type Json = any;

type Direction = "upstream" | "downstream";
type Side = Direction | "both" | "selected";
type Evidence = "recorded" | "proven" | "parsed" | "unresolved" | "indirect" | "read";
type Change = "new" | "changed" | "gone" | "unconfirmed" | "retired" | "superseded";

/** A column, or a whole table when `column` is null. */
interface End {
  name: string[];
  space: string;
  column?: string | null;
}

interface GraphNode {
  ref: string;
  end: End;
  label: string;
  /** A table is its own table. */
  table: GraphNode;
  upstream: GraphEdge[];
  downstream: GraphEdge[];
  /** Of a column: its place in the table, from 1. */
  position?: number;
  /** Of a column: the answer lists it. Otherwise only an edge that is no longer there names it. */
  isListed?: boolean;
  /** Of a table whose name is in two accounts. It is also the first part of the name. */
  account?: string;
  kind?: string;
  columns?: GraphNode[];
  incomplete?: boolean;
  droppedAt?: string;
  renamedTo?: string;
  /** Of a table in the answer to "Why?": "cause" or "affected". */
  mark?: string;
}

interface Facts {
  first_seen: string;
  last_seen: string;
  tasks: Json[];
  retired_at?: string | null;
  reason?: string;
  formula?: string | null;
  derivation?: "copy" | "computed" | "aggregated" | null;
}

interface GraphEdge {
  source: GraphNode;
  target: GraphNode;
  evidence: Evidence;
  change?: Change;
  /** It is drawn only to say that it is not there. */
  absent?: boolean;
  /** The tables that a carried edge came through. */
  through?: string[];
  doubt?: string;
  /** A chain of views explains it, so it is not drawn. */
  shortcut?: boolean;
  facts?: Facts;
  reading?: Json;
}

/** An edge on screen. Between tables, it stands for several of the graph's. */
interface PictureEdge extends GraphEdge {
  parts: GraphEdge[];
}

/** What is on screen. Every view and every export is made from this. */
interface Picture {
  tables: Map<GraphNode, GraphNode[]>;
  edges: PictureEdge[];
}

/** The nodes and edges of a selection's paths. */
type Lit = Map<GraphNode | GraphEdge, Side>;

/** What the address asks for, with the defaults filled in. */
interface State {
  view: string;
  level: string;
  indirect: boolean;
  unfolded: boolean;
  subject?: GraphNode;
  selected?: GraphNode;
  /** With `selected`, the ends of the selected edges. */
  to?: GraphNode;
  between?: GraphEdge[];
  lit: Lit;
  /** The node whose path is all that is shown, and that path. */
  only?: { node: GraphNode; lit: Lit };
}

interface Row {
  id: string;
  role: "header" | "column" | "member" | "fold";
  node: GraphNode;
  box: Box;
  hidden?: number;
  label?: string;
  y?: number;
  height?: number;
  fedLeft?: boolean;
  fedRight?: boolean;
  element?: SVGElement;
}

interface Box {
  table: GraphNode;
  rows: Row[];
  /** It lists a hub's neighbours in one schema. */
  isGroup?: boolean;
  /** The one table that it is linked with, and on which side. */
  hub?: string;
  id?: string;
  kind?: string;
  place?: string;
  x?: number;
  y?: number;
  width?: number;
  height?: number;
  element?: SVGElement;
}

interface Link {
  id: string;
  from: Row;
  to: Row;
  edges: PictureEdge[];
  path?: string;
  entersRight?: boolean;
  element?: SVGElement;
}

interface Scene {
  boxes: Box[];
  links: Link[];
  rowOf: Map<GraphNode, Row>;
  signature: string;
}

/** Words for the reader, in a line above a graph or in place of one. */
interface Message {
  tone?: string;
  title?: string;
  text?: any;
  /** Badges or buttons that go with the words. */
  more?: any;
}

/** A view that a page adds beside those of the graph. */
interface PageView {
  label: string;
  element: HTMLElement;
  /** Its button comes before the graph's. */
  first?: boolean;
  /** It has an answer of its own, so the graph's status and coverage are not shown with it. */
  standsAlone?: boolean;
  /** Called while it is showing, whenever the address changes. */
  update?(): void;
}

/** What a page adds to the viewer. */
interface Page {
  address: import("./static/address.js").Address;
  /** Names the downloads. */
  title(): string;
  /** Back undoes a selection. Inside Airflow, Back leads to the page before instead. */
  backUndoesSelection?: boolean;
  /** Places in the toolbar, from left to right. */
  leading?: HTMLElement;
  search?: HTMLElement;
  sources?: HTMLElement;
  late?: HTMLElement;
  trailing?: HTMLElement;
  views?: Record<string, PageView>;
  /** How it opens, where the address does not say. */
  usual?(): { level?: string; indirect?: boolean };
  taskUrl?(task: Json): string;
  actionsFor?(node: GraphNode): any;
  /** More for the side panel, under a node's name. */
  notesFor?(node: GraphNode): any;
  /** More for the address. */
  onSelect?(node?: GraphNode, to?: GraphNode): object;
  expansions?(table: GraphNode): Direction[];
  expand?(table: GraphNode, direction: Direction): void;
}

declare const dagre: any;
