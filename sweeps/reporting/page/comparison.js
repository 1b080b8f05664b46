// What plotting.js needs on a page that has no trials to open.
"use strict";

const views = [];
const byId = new Map();
const update = () => views.forEach((view) => view());
addEventListener("DOMContentLoaded", update);
