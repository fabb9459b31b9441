// The page has uPlot as a global.
/// <reference path="node_modules/uplot/dist/uPlot.d.ts" />
