"""GeoIndex: circles, boxes, polygons and the nearest rows."""
