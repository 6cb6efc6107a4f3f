import { drawFrontier } from "./frontier.js";

drawFrontier();
